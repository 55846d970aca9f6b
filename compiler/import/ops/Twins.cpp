#include "compiler/import/ops/Twins.h"

#include "compiler/import/ops/Common.h"
#include "compiler/import/translate/Translator.h"

#include <llvm/Support/SaveAndRestore.h>

using namespace mlir;

namespace gradc::importer {
namespace {

/// How many primitives may lie between a quantisation and the op that undoes it.
constexpr int maxDepth = 256;

/// Nothing, with the gradient of `x`.
Tensor slopeOf(Tensor x) { return x - x.stopGradient(); }

bool isWhole(Value value) { return elementOf(value).isInteger() && !elementOf(value).isInteger(1); }

/// The operands whose values, and not places or conditions, reach an op's result. There are none
/// for an op that has no meaning on floats.
OperandRange valueOperands(Operation *op) {
  using enum BinaryKind;
  OperandRange all = op->getOperands();
  if (auto binary = dyn_cast<BinaryOp>(op))
    return llvm::is_contained({Add, Sub, Mul, Div, Min, Max}, binary.getKind()) ? all
                                                                                : all.take_front(0);
  if (auto unary = dyn_cast<UnaryOp>(op))
    return all.take_front(unary.getKind() == UnaryKind::Neg || unary.getKind() == UnaryKind::Abs);
  if (isa<SelectOp>(op))
    return all.drop_front();
  if (isa<GatherOp, ScatterOp>(op))
    return all.take_front(isa<GatherOp>(op) ? 1 : 2);
  return isa<BroadcastOp, ReshapeOp, TransposeOp, SliceOp, PadOp, ConcatOp, WindowsOp, ConvertOp,
             ReduceOp, WindowReduceOp, ScanOp, ContractOp>(op)
             ? all
             : all.take_front(0);
}

/// Whether its result on floats is that on integers, which may wrap or be truncated.
bool onlyChooses(Operation *op) {
  return TypeSwitch<Operation *, bool>(op)
      .Case([](BinaryOp binary) {
        return binary.getKind() == BinaryKind::Min || binary.getKind() == BinaryKind::Max;
      })
      .Case<ReduceOp, WindowReduceOp, ScatterOp>([](auto typed) {
        return typed.getKind() != Combiner::Sum && typed.getKind() != Combiner::Product;
      })
      .Default(
          [](Operation *other) { return !isa<UnaryOp, ConvertOp, ScanOp, ContractOp>(other); });
}

/// Repeats on twins the ops that were applied to quantised integers.
class TwinBuilder {
public:
  explicit TwinBuilder(Node &n) : n(n), b(n.b) {}

  /// Null if there is none.
  Tensor of(Value value) {
    if (!isWhole(value))
      return {};
    if (Tensor twin = n.translator.realTwinOf(b(value)); twin.isFloat())
      return twin;
    if (auto found = known.find(value); found != known.end())
      return found->second;
    if (!value.getDefiningOp() || depth == maxDepth || n.facts.isConstant(value))
      return {};
    llvm::SaveAndRestore deeper(depth, depth + 1);
    Tensor twin = repeat(value.getDefiningOp());
    return known[value] = twin;
  }

private:
  Tensor repeat(Operation *op) {
    OperandRange sources = valueOperands(op);
    Tensors twins = llvm::map_to_vector(sources, [&](Value source) { return of(source); });
    const Tensor *first = llvm::find_if(twins, [](Tensor twin) { return static_cast<bool>(twin); });
    if (first == twins.end())
      return {};
    Type real = first->element();
    Tensors operands;
    for (auto [twin, source] : llvm::zip(twins, sources))
      operands.push_back((twin ? twin : b(source)).convert(real));

    // A fake quantiser passes the whole gradient at its bounds, where a tie would halve it.
    if (auto bound = dyn_cast<BinaryOp>(op); bound && onlyChooses(op) && !(twins[0] && twins[1])) {
      Tensor x = operands[twins[0] ? 0 : 1];
      Tensor limit = operands[twins[0] ? 1 : 0];
      return select(bound.getKind() == BinaryKind::Max ? x < limit : x > limit, limit, x);
    }
    Operation *copy = b.clone(*op);
    copy->setOperands(sources.getBeginOperandIndex(), sources.size(), valuesOf(operands));
    copy->getResult(0).setType(tensorType(shapeOf(op->getResult(0)), real));
    Tensor twin = b.finish(copy)[0];
    return onlyChooses(op) ? twin : b(op->getResult(0)).convert(real) + slopeOf(twin);
  }

  Node &n;
  Builder &b;
  DenseMap<Value, Tensor> known;
  int depth = 0;
};

} // namespace

Tensor quantized(Node &n, Tensor steps, Tensor zero, Type element) {
  expect(element.isInteger() && !element.isInteger(1), "it can only quantise to integers");
  Tensor whole = unary(UnaryKind::Round, steps).stopGradient();
  if (zero)
    whole = whole + zero.convert(steps.element()).stopGradient();
  DataType packed = n.translator.packedResultOf(n.record);
  Tensor bounded = whole;
  if (packed != DataType::Undefined)
    bounded = clamp(whole, lowestOf(packed), lowestOf(packed) + (1 << packedBits(packed)) - 1);
  Tensor integers = roundTo(bounded, element);
  Tensor real = integers.convert(steps.element());
  // passes/graph/Scores.cpp knows this form.
  n.translator.setRealTwin(integers, select(equal(real, whole), real + slopeOf(steps), real));
  return integers;
}

Tensor twinOf(Node &n, Tensor tensor) {
  Tensor twin = TwinBuilder(n).of(tensor);
  return twin ? twin : tensor;
}

Tensor dequantized(Node &n, Tensor integers, size_t scale, size_t zero,
                   std::optional<int64_t> axis) {
  expect(isWhole(integers), "it takes quantised integers, not " + elementName(integers.element()));
  Type f32 = n.b.getF32Type();
  auto spread = [&](size_t input) {
    return axis && product(n.input(input).shape()) != 1
               ? n.shapedInput(input, {integers.extent(*axis)})
                     .convert(f32)
                     .broadcast(integers.shape(), *axis)
               : n.scalarInput(input).convert(f32);
  };
  Tensor steps = twinOf(n, integers).convert(f32);
  return (n.hasInput(zero) ? steps - spread(zero) : steps) * spread(scale);
}

Tensor requantized(Node &n, Tensor x, size_t scale, size_t zero, Type element) {
  Tensor point = n.hasInput(zero) ? n.scalarInput(zero) : Tensor();
  return quantized(n, x / n.scalarInput(scale).convert(x.element()), point,
                   point ? point.element() : element);
}

} // namespace gradc::importer
