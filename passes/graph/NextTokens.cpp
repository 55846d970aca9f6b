#include "passes/graph/NextTokens.h"

#include "dialects/graph/Roles.h"

using namespace mlir;

namespace gradc::graph {
namespace {

/// An encoder-decoder has two of each input, and its logits follow the decoder's.
DeclareOp decoderInput(ModuleOp module, Purpose only, Purpose ofDecoder) {
  SmallVector<DeclareOp> inputs = declarationsOf(module, Slot::Input);
  auto withPurpose = [&](Purpose wanted) {
    const auto *found = llvm::find_if(inputs, [&](DeclareOp op) {
      return purposeOf(op) == wanted && !op->hasAttr(role::inDoubt);
    });
    return found == inputs.end() ? DeclareOp() : *found;
  };
  return withPurpose(withPurpose(Purpose::DecoderTokens) ? ofDecoder : only);
}

bool mayHoldTokens(DeclareOp input, ShapeRef positions) {
  Type element = elementOf(input.getType());
  return element.isInteger() && !element.isInteger(1) &&
         ShapeRef(shapeOf(input.getType())) == positions;
}

/// Whether each position counts, or null if all do.
Tensor attendedAmong(ModuleOp module, Builder &b, ShapeRef positions) {
  DeclareOp mask = decoderInput(module, Purpose::Mask, Purpose::DecoderMask);
  if (!mask)
    return {};
  Shape shape = shapeOf(mask.getType());
  if (shape.size() != positions.size()) {
    emitWarning(mask.getLoc()) << "the loss cannot tell padding from a mask of shape "
                               << toString(shape) << ", so it needs labels that mark it as ignored";
    return {};
  }
  // The mask also covers whatever a cache holds, which comes first.
  if (ShapeRef(shape).drop_back() != positions.drop_back() ||
      !provablyAtMost(positions.back(), shape.back()))
    throw Error(llvm::formatv("--loss causal-lm: the input '{0}' has the shape {1}, and the logits "
                              "are for {2}; give --empty for a key-value cache, or equate the "
                              "dimensions with --dim NAME=OTHER",
                              mask.getName(), toString(shape), toString(positions)));
  Tensor whole = b.read(Slot::Input, mask.getName(), mask.getType());
  return whole.sliceAxis(whole.rank() - 1, shape.back() - positions.back(), positions.back())
      .convert(b.getI1Type());
}

} // namespace

DeclareOp findTokens(ModuleOp module, ShapeRef positions) {
  if (DeclareOp tokens = decoderInput(module, Purpose::Tokens, Purpose::DecoderTokens)) {
    if (!mayHoldTokens(tokens, positions))
      throw Error(llvm::formatv("--loss causal-lm needs logits for each token, but they are for "
                                "{0}, and the input '{1}' is {2} {3}",
                                toString(positions), tokens.getName(),
                                elementName(elementOf(tokens.getType())),
                                toString(shapeOf(tokens.getType()))));
    return tokens;
  }
  auto candidates = llvm::filter_to_vector(declarationsOf(module, Slot::Input), [&](DeclareOp op) {
    return purposeOf(op) == Purpose::Indices && mayHoldTokens(op, positions);
  });
  return candidates.size() == 1 ? candidates.front() : DeclareOp();
}

bool canTellPadding(ModuleOp module, int64_t rank) {
  DeclareOp mask = decoderInput(module, Purpose::Mask, Purpose::DecoderMask);
  return !mask || mask.getType().getRank() == rank;
}

Tensor nextLabels(ModuleOp module, Tensor labels, int64_t ignored) {
  Builder &b = labels.builder();
  Shape positions = labels.shape();
  int64_t last = labels.rank() - 1;
  Tensor following = b.iota(positions, last) + 1;
  Axes axes = allAxes(last);
  axes.push_back(-1);
  Tensor counted = following < b.dim(positions.back());
  if (Tensor attended = attendedAmong(module, b, positions))
    counted = counted & attended & attended.gather(positions, following, axes);
  return select(counted, labels.gather(positions, following, axes),
                b.integer(ignored, labels.element()));
}

} // namespace gradc::graph
