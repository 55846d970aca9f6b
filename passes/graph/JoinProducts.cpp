#include "dialects/graph/OpKinds.h"
#include "dialects/graph/TargetFacts.h"
#include "passes/graph/NarrowActivations.h"
#include "passes/graph/Passes.h"

#include <llvm/ADT/MapVector.h>

using namespace mlir;

namespace gradc::graph {

#define GEN_PASS_DEF_JOINPRODUCTS
#include "passes/graph/Passes.h.inc"

namespace {

ReadOp parameterOf(Value value) {
  return isParameterRead(value.getDefiningOp()) ? value.getDefiningOp<ReadOp>() : nullptr;
}

/// A product by a weight whose own axis is the last of the result, and perhaps a bias. Its width
/// leaves the next part of a joined result aligned.
struct Layer {
  static std::optional<Layer> of(ContractOp product) {
    int64_t last = rankOf(product) - 1;
    Layer layer{product, parameterOf(product.getRhs()), {}, product};
    if (!layer.weight || rankOf(layer.weight) != 2 || !isWorthNarrowing(product) ||
        llvm::is_contained(product.getLhsLoops(), last) ||
        llvm::min_element(product.getRhsLoops())[0] != last ||
        shapeOf(product).back().upper() % targetOf(product).alignedElements() != 0)
      return std::nullopt;
    auto sum = product->hasOneUse() ? dyn_cast<BinaryOp>(*product->user_begin()) : nullptr;
    if (!sum || sum.getKind() != BinaryKind::Add)
      return layer;
    auto spread =
        (sum.getLhs() == product ? sum.getRhs() : sum.getLhs()).getDefiningOp<BroadcastOp>();
    if (spread && spread.getAxes() == AxesRef(last) && parameterOf(spread.getInput()))
      std::tie(layer.bias, layer.result) = std::pair(parameterOf(spread.getInput()), sum);
    return layer;
  }

  ContractOp product;
  ReadOp weight, bias;
  Value result;
};

void join(ArrayRef<Layer> layers) {
  ContractOp first = layers.front().product;
  Builder b(first.getLoc(), first);
  auto joined = [&](ReadOp Layer::*member, int64_t axis) {
    return concat(
        llvm::map_to_vector(
            layers, [&](Layer layer) { return b(b.clone(*(layer.*member))->getResult(0)); }),
        axis);
  };
  int64_t last = rankOf(first) - 1;
  Tensor all = contract(b(first.getLhs()), first.getLhsLoops(),
                        joined(&Layer::weight, first.getRhsLoops()[0] == last ? 0 : 1),
                        first.getRhsLoops(), allAxes(last + 1));
  if (layers.front().bias)
    all = all + joined(&Layer::bias, 0);
  Dim start;
  for (Layer layer : layers) {
    Dim width = shapeOf(layer.result).back();
    layer.result.replaceAllUsesWith(all.sliceAxis(last, start, width));
    start += width;
  }
}

struct JoinProducts : impl::JoinProductsBase<JoinProducts> {
  void runOnOperation() override {
    DenseSet<StringAttr> trainable;
    for (DeclareOp parameter : declarationsOf(getOperation(), Slot::Parameter))
      if (parameter.getDifferentiable())
        trainable.insert(parameter.getNameAttr());
    auto kindOf = [&](ReadOp read) {
      return read ? 1 + static_cast<int>(trainable.contains(read.getNameAttr())) : 0;
    };

    // Layers are alike if they have one input and partition, the same loops, and the same parts
    // train.
    llvm::MapVector<std::tuple<Value, Operation *, Attribute, Attribute, int, int>,
                    SmallVector<Layer>>
        alike;
    for (EntryOp entry : getOperation().getOps<EntryOp>()) {
      Operation *cut = nullptr;
      for (Operation &op : *entry.getBody()) {
        cut = isa<CutOp>(op) ? &op : cut;
        auto product = dyn_cast<ContractOp>(op);
        if (std::optional<Layer> layer = product ? Layer::of(product) : std::nullopt)
          alike[{product.getLhs(), cut, product.getLhsLoopsAttr(), product.getRhsLoopsAttr(),
                 kindOf(layer->weight), kindOf(layer->bias)}]
              .push_back(*layer);
      }
    }
    for (const auto &[key, layers] : alike)
      if (layers.size() > 1 && failed(reportErrors(layers.front().product, [&] { join(layers); })))
        return signalPassFailure();
  }
};

} // namespace
} // namespace gradc::graph
