// Finds the layers that differ between training and evaluation.
#include "compiler/import/roles/Restorer.h"
#include "compiler/import/roles/Roles.h"

using namespace mlir;

namespace gradc::importer {
namespace {

constexpr StringRef casts[] = {"Cast", "CastLike", "Identity"};

void markBatchNorm(const Model &model, const Wiring &wiring, NodeRecord &node) {
  if (!(node.opset < 14 ? node.outputs.size() > 1 : node.integer("training_mode") != 0))
    return;
  ValueId mean = wiring.behind(node.input(3), casts);
  ValueRecord::Kind kind = mean == noValue ? ValueRecord::Kind::Input : model.values[mean].kind;
  node.marks.usesBatchStatistics = kind == ValueRecord::Kind::Computed ||
                                   (kind == ValueRecord::Kind::Constant && model.fromPyTorch());
  if (!node.marks.usesBatchStatistics)
    node.marks.trains = true;
}

void markDropout(const Model &model, const Wiring &wiring, NodeRecord &node) {
  ValueId mode = wiring.behind(node.input(2), casts);
  if (mode != noValue && model.values[mode].isStored() &&
      llvm::equal(model.values[mode].data.bytes.data, ArrayRef{std::byte{1}}))
    node.marks.trains = true;
}

/// Stochastic depth and the dropout of whole channels are exported as a random mask that multiplies
/// a tensor, and a division by the share that it keeps.
class MaskFinder {
public:
  MaskFinder(Model &model, const Wiring &wiring) : model(model), wiring(wiring), restorer(model) {}

  /// Returns false if the node draws something else.
  bool restore(Graph &graph, NodeRecord &draw) {
    std::optional<Mask> mask = maskOf(draw);
    if (!mask || mask->last->inFunction || draw.inFunction || !(mask->kept > 0) || mask->kept > 1 ||
        model.opset < 9 || !isRescaled(*mask))
      return false;
    restorer.graph = &graph;
    const std::string stem = model.values[mask->last->output(0)].name;
    auto scalar = [&](const std::string &name, double value) {
      return restorer.addConstant(
          stem + name, realTensor(DataType::Float32, {}, [&](int64_t) { return value; }));
    };
    const AttributeRecord *extents = draw.attribute("shape");
    ValueId shape = extents ? restorer.addIntegers(stem + "/shape", extents->integers)
                            : restorer.addNode(stem + "/Shape", "Shape", draw.input(0));
    ValueId ones = restorer.addNode(stem + "/Expand", "Expand", {scalar("/one", 1), shape});
    auto ratio = static_cast<float>(1 - mask->kept);
    ValueId dropped =
        model.opset < 12
            ? restorer.addNode(stem + "/Dropout", "Dropout", ones, {realAttribute("ratio", ratio)})
            : restorer.addNode(stem + "/Dropout", "Dropout", {ones, scalar("/ratio", ratio)});
    restorer.lastNode().marks.trains = true;
    restorer.replace(*mask->last, "Cast",
                     restorer.addNode(stem + "/Mul", "Mul", {dropped, scalar("/kept", mask->kept)}),
                     {integerAttribute("to", static_cast<int>(mask->type))});
    return true;
  }

  void finish() { restorer.finish(); }

private:
  struct Mask {
    /// The node that gives zeros and ones as floats.
    NodeRecord *last;
    double kept;
    DataType type;
  };

  /// The stored number that fills a tensor.
  const StoredTensor *numberOf(ValueId id) const {
    id = wiring.behind(id, {"Cast", "CastLike", "Identity", "Expand", "Reshape"});
    const NodeRecord *fill = wiring.producer(id, "ConstantOfShape");
    const AttributeRecord *filling = fill ? fill->attribute("value") : nullptr;
    const StoredTensor *data = filling ? filling->tensor
                               : id != noValue && model.values[id].isStored()
                                   ? &model.values[id].data
                                   : nullptr;
    return data && isFloat(data->type) && data->isSplat() ? data : nullptr;
  }

  /// The one node that reads a node's result, past any casts, and the input that it is not.
  std::pair<NodeRecord *, ValueId> nextAfter(const NodeRecord &node) const {
    ArrayRef<Port> readers = wiring.readersOf(node.output(0));
    if (readers.size() != 1)
      return {nullptr, noValue};
    return {readers[0].node, readers[0].node->input(readers[0].index == 0 ? 1 : 0)};
  }

  std::optional<Mask> maskOf(NodeRecord &draw) const {
    auto realOr = [&](StringRef name, float fallback) {
      const AttributeRecord *attribute = draw.attribute(name);
      return attribute && !attribute->reals.empty() ? attribute->reals.front() : fallback;
    };
    if (const StoredTensor *chance = numberOf(draw.input(0)); chance && draw.op == "Bernoulli")
      return withCasts(
          {&draw, chance->real(0),
           draw.attribute("dtype") ? static_cast<DataType>(draw.integer("dtype")) : chance->type});
    auto [next, other] = nextAfter(draw);
    const StoredTensor *number = numberOf(other);
    if (!draw.op.starts_with("RandomUniform") || realOr("low", 0) != 0 || realOr("high", 1) != 1 ||
        !number)
      return std::nullopt;
    if (NodeRecord *floor = nextAfter(*next).first; next->op == "Add")
      return floor && floor->op == "Floor"
                 ? withCasts({floor, number->real(0),
                              draw.attribute("dtype") ? static_cast<DataType>(draw.integer("dtype"))
                                                      : number->type})
                 : std::nullopt;
    if (!next->op.starts_with("Less") && !next->op.starts_with("Greater"))
      return std::nullopt;
    bool keepsLow = next->op.starts_with("Less") == (next->input(0) == draw.output(0));
    return withCasts({next, keepsLow ? number->real(0) : 1 - number->real(0), DataType::Bool});
  }

  std::optional<Mask> withCasts(Mask mask) const {
    for (NodeRecord *next = nextAfter(*mask.last).first; next && next->op == "Cast";
         next = nextAfter(*next).first)
      mask = {next, mask.kept, static_cast<DataType>(next->integer("to"))};
    return isFloat(mask.type) ? std::optional(mask) : std::nullopt;
  }

  /// Whether the node divides by the share that is kept.
  bool rescales(const NodeRecord *node, double kept) const {
    auto is = [&](ValueId id, double wanted) {
      const StoredTensor *number = numberOf(id);
      double tolerance = number && byteWidth(number->type) == 2 ? 1e-2 : 1e-5;
      return number && std::abs(number->real(0) - wanted) <= tolerance * wanted;
    };
    if (node && node->op == "Mul")
      return is(node->input(0), 1 / kept) || is(node->input(1), 1 / kept);
    return node && node->op == "Div" && is(node->input(1), kept);
  }

  /// The division may be of the mask, of the tensor or of their product.
  bool isRescaled(const Mask &mask) const {
    auto [next, other] = nextAfter(*mask.last);
    return rescales(next, mask.kept) || (next && next->op == "Mul" &&
                                         (rescales(wiring.producer(other), mask.kept) ||
                                          rescales(nextAfter(*next).first, mask.kept)));
  }

  Model &model;
  const Wiring &wiring;
  Restorer restorer;
};

} // namespace

void restoreModes(Model &model) {
  Wiring wiring(model);
  MaskFinder masks(model, wiring);
  bool isInTrainingMode = false;
  std::vector<std::string> randomNodes;
  forEachGraph(model.graph, [&](Graph &graph) {
    for (NodeRecord &node : graph.nodes) {
      if (node.op == "BatchNormalization")
        markBatchNorm(model, wiring, node);
      else if (node.op == "Dropout")
        markDropout(model, wiring, node);
      else if ((node.op.starts_with("Random") || node.op == "Bernoulli") &&
               model.declaredRoles.empty() && !masks.restore(graph, node))
        randomNodes.push_back(node.name);
      isInTrainingMode |= node.marks.trains == true;
    }
  });
  masks.finish();
  if (isInTrainingMode)
    model.doubts.randomNodes = std::move(randomNodes);
}

} // namespace gradc::importer
