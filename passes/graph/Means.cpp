#include "passes/graph/Means.h"

#include <llvm/ADT/SetVector.h>
#include <llvm/ADT/StringSet.h>
#include <mlir/IR/Matchers.h>

using namespace mlir;

namespace gradc::graph {
namespace {

/// Goes back through reshapes and changes between floats.
Value plain(Value value) {
  for (Operation *op = value.getDefiningOp();
       isa_and_nonnull<ReshapeOp, ConvertOp>(op) && isa<FloatType>(elementOf(op->getOperand(0)));
       op = value.getDefiningOp())
    value = op->getOperand(0);
  return value;
}

BinaryOp binaryOf(Value value, BinaryKind kind) {
  auto op = plain(value).getDefiningOp<BinaryOp>();
  return op && op.getKind() == kind ? op : BinaryOp();
}

std::optional<double> numberOf(Value value) {
  APFloat number(0.0);
  return matchPattern(plain(value), m_ConstantFloat(&number))
             ? std::optional(number.convertToDouble())
             : std::nullopt;
}

bool isSum(Value value) {
  while (isa_and_nonnull<ReshapeOp, ConvertOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  auto op = value.getDefiningOp<ReduceOp>();
  return op && op.getKind() == Combiner::Sum;
}

/// The op that computes a value, and all before it.
llvm::SetVector<Operation *> sourcesOf(Value value) {
  llvm::SetVector<Operation *> sources;
  sources.insert(value.getDefiningOp());
  for (size_t i = 0; i < sources.size(); ++i)
    sources[i]->walk([&](Operation *op) {
      for (Value operand : op->getOperands())
        if (Operation *source = operand.getDefiningOp())
          sources.insert(source);
    });
  return sources;
}

/// Whether it reads an input, and nothing that trains.
bool followsFromData(Value value) {
  llvm::StringSet<> trainable;
  for (DeclareOp op :
       declarationsOf(value.getDefiningOp()->getParentOfType<ModuleOp>(), Slot::Parameter))
    if (op.getDifferentiable())
      trainable.insert(op.getName());
  bool readsInput = false;
  for (Operation *source : sourcesOf(value))
    if (auto read = dyn_cast<ReadOp>(source)) {
      if (read.getSlot() == Slot::Parameter && trainable.contains(read.getName()))
        return false;
      readsInput |= read.getSlot() == Slot::Input;
    }
  return readsInput;
}

class Finder {
public:
  explicit Finder(Tensor batchSize) : b(batchSize.builder()), batchSize(batchSize) {}

  void add(Value value, double factor, int depth = 0) {
    constexpr int maxDepth = 8; // Terms that share a value double at each level.
    if (depth < maxDepth && addOperands(value, factor, depth + 1))
      return;
    BinaryOp mean = binaryOf(value, BinaryKind::Div);
    if (mean && isSum(mean.getLhs()) && isSum(mean.getRhs()) && followsFromData(mean.getRhs()))
      terms.push_back({b(mean.getLhs()), b(mean.getRhs()).sum(), false, factor});
    else
      terms.push_back({b(value), batchSize, true, factor});
  }

  SmallVector<Samples> terms;

private:
  bool addOperands(Value value, double factor, int depth) {
    if (BinaryOp sum = binaryOf(value, BinaryKind::Add)) {
      add(sum.getLhs(), factor, depth);
      add(sum.getRhs(), factor, depth);
      return true;
    }
    if (BinaryOp product = binaryOf(value, BinaryKind::Mul))
      for (unsigned side : {0, 1})
        if (std::optional<double> number = numberOf(product->getOperand(side))) {
          add(product->getOperand(1 - side), factor * *number, depth);
          return true;
        }
    return false;
  }

  Builder &b;
  Tensor batchSize;
};

} // namespace

bool isSumOverSamples(Tensor loss, const Dim &batch) {
  auto hasSamples = [&](Value value) {
    return llvm::is_contained(shapeOf(value.getType()), batch);
  };
  auto joinsSamples = [&](Operation *op) {
    return isa<DimOp>(op) || (llvm::any_of(op->getOperands(), hasSamples) &&
                              !llvm::all_of(op->getResults(), hasSamples));
  };
  Finder finder(loss);
  finder.add(loss, 1);
  return !batch.isStatic() && llvm::all_of(finder.terms, [&](const Samples &term) {
    Value value = plain(term.losses);
    while (!hasSamples(value) && plain(value).getDefiningOp<ReduceOp>() && isSum(value))
      value = plain(value).getDefiningOp()->getOperand(0);
    return term.isReduced && hasSamples(value) && llvm::none_of(sourcesOf(value), joinsSamples);
  });
}

SmallVector<Samples> findMeans(Tensor loss, Tensor batchSize) {
  Finder finder(batchSize);
  finder.add(loss, 1);
  if (llvm::all_of(finder.terms, [](const Samples &term) { return term.isReduced; }))
    return {{loss, batchSize, true}};
  return std::move(finder.terms);
}

} // namespace gradc::graph
