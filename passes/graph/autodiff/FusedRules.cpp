// The rules of the ops in FusedOps.td and of host calls. Most only create the op that is their
// gradient.
#include "dialects/graph/FusedBuilder.h"
#include "passes/graph/autodiff/Pullback.h"

using namespace mlir;

namespace gradc::graph {
namespace {

/// A gradient op takes the operands and attributes of the forward op, and its result's gradient
/// ahead of the last `after` of those. It yields the gradients of the first `count` operands.
template <typename GradientOp>
void giveFirstOperands(Operation *op, size_t count, Pullback &p, size_t after = 0) {
  SmallVector<Value> operands;
  for (Value operand : op->getOperands())
    operands.push_back(p(operand));
  operands.insert(operands.end() - after, p.gradient(op->getResult(0)));
  ValueRange differentiable = op->getOperands().take_front(count);
  TypeRange types(ValueRange(operands).take_front(count));
  Tensors gradients =
      p.builder.finish(GradientOp::create(p.builder, types, operands, op->getAttrs()));
  for (auto [operand, gradient] : llvm::zip(differentiable, gradients))
    p.give(operand, [&] { return gradient; });
}

struct FusedRules {
  /// Terms with the same scale share one product.
  static void pullBack(ScaledSumOp op, Pullback &p) {
    SmallVector<double> scales;
    DenseMap<uint64_t, size_t> places;
    auto placeOf = [&](double scale) {
      return places.try_emplace(llvm::bit_cast<uint64_t>(scale), scales.size()).first->second;
    };
    for (auto [input, scale] : llvm::zip(op.getInputs(), op.getScales()))
      if (p.wants(input) && placeOf(scale) == scales.size())
        scales.push_back(scale);
    Tensors gradients = batchScale(p.gradient(op), scales);
    for (auto [input, scale] : llvm::zip(op.getInputs(), op.getScales()))
      p.give(input, [&] { return gradients[placeOf(scale)]; });
  }

  static void pullBack(BatchScaleOp op, Pullback &p) {
    Tensors terms;
    SmallVector<double> scales;
    for (auto [result, scale] : llvm::zip(op.getResults(), op.getScales())) {
      if (Tensor gradient = p.gradient(result)) {
        terms.push_back(gradient);
        scales.push_back(scale);
      }
    }
    p.give(op.getInput(), [&] { return scaledSum(terms, scales); });
  }

  static void pullBack(AttentionOp op, Pullback &p) {
    giveFirstOperands<AttentionGradOp>(op, 4, p, op.getPacking().size());
  }

  static void pullBack(LinearCrossEntropyOp op, Pullback &p) {
    giveFirstOperands<LinearCrossEntropyGradOp>(op, 3, p);
  }

  static void pullBack(HostOp op, Pullback &p) {
    auto inputs = static_cast<int64_t>(op.getInputCount());
    auto outputs = static_cast<int64_t>(op.getOutputCount());
    SmallVector<Value> operands;
    for (Value value : llvm::concat<Value>(op.getInputs(), op.getResults()))
      operands.push_back(p.saved(value));
    Axes places(op.getPlaces());
    for (auto [result, place] :
         llvm::zip(op.getResults(), op.getPlaces().take_back(op.getNumResults()))) {
      if (Tensor gradient = p.gradient(result)) {
        operands.push_back(gradient.convert(elementOf(result)));
        places.push_back(place + outputs);
      }
    }
    SmallVector<Value> wanted;
    for (auto [input, place] : llvm::zip(op.getInputs(), op.getPlaces())) {
      if (p.wants(input)) {
        wanted.push_back(input);
        places.push_back(inputs + (2 * outputs) + place);
      }
    }
    auto backward =
        HostOp::create(p.builder, TypeRange(ValueRange(wanted)), operands, op->getAttrs());
    backward.setPlaces(places);
    backward.setBackward(true);
    for (auto [input, gradient] : llvm::zip(wanted, p.builder.finish(backward)))
      p.give(input, [&] { return gradient; });
  }

  static void pullBack(EmbeddingOp op, Pullback &p) {
    p.give(op.getTable(), [&] {
      Tensor dy = p.gradient(op);
      return p.builder.make<EmbeddingGradOp>(shapeOf(op.getTable()), dy.element(), dy,
                                             p(op.getIndices()), op.getPaddingIndex(),
                                             op.getScaleByFrequency(), op.getSparse());
    });
  }
};

} // namespace

void attachFusedRules(MLIRContext &context) {
  attachRules<FusedRules, ScaledSumOp, BatchScaleOp, AttentionOp, LinearCrossEntropyOp, EmbeddingOp,
              HostOp>(context);
}

} // namespace gradc::graph
