#include "compiler/import/exporters/TorchBags.h"

using namespace mlir;

namespace gradc::importer {
namespace {

/// The nodes of a loop's body and of the graphs within it.
class Body {
public:
  explicit Body(Graph &graph) : graph(graph) {
    forEachNode(graph, [&](NodeRecord &node) {
      nodes.push_back(&node);
      for (ValueId output : node.outputs)
        producers[output] = &node;
    });
  }

  SmallVector<const NodeRecord *> all(StringRef op) const {
    return llvm::filter_to_vector(nodes, [&](const NodeRecord *node) { return node->op == op; });
  }

  /// The value before nodes that change only its rank or its type.
  ValueId plain(ValueId id) const {
    const NodeRecord *node = producers.lookup(id);
    return node && llvm::is_contained({"Unsqueeze", "Reshape", "Cast", "CastLike", "Identity"},
                                      node->op)
               ? plain(node->input(0))
               : id;
  }

  /// The node of this kind that computes it, or null.
  const NodeRecord *source(ValueId id, StringRef op) const {
    const NodeRecord *node = producers.lookup(plain(id));
    return node && node->op == op ? node : nullptr;
  }

  bool isOuter(ValueId id) const {
    return id != noValue && !producers.contains(id) && !llvm::is_contained(graph.inputs, id);
  }

  /// The reduction that decides the mode. A mean's last bag is a sum and a quotient.
  std::pair<const NodeRecord *, BagLoop::Mode> reduction() const {
    using enum BagLoop::Mode;
    bool isMax = !all("ReduceMax").empty();
    if (isMax && (!all("ReduceSum").empty() || !all("ReduceMean").empty()))
      return {nullptr, Max};
    for (auto [op, mode] : {std::pair("ReduceMax", Max), {"ReduceMean", Mean}, {"ReduceSum", Sum}})
      if (!all(op).empty())
        return {all(op).front(), mode};
    return {nullptr, Sum};
  }

  Graph &graph;
  SmallVector<const NodeRecord *> nodes;

private:
  DenseMap<ValueId, const NodeRecord *> producers;
};

const NodeRecord *producerOf(const Model &model, ValueId id) {
  auto found = llvm::find_if(model.graph.nodes, [&](const NodeRecord &node) {
    return llvm::is_contained(node.outputs, id);
  });
  return found == model.graph.nodes.end() ? nullptr : &*found;
}

bool isStoredAs(const Model &model, ValueId id, int64_t number) {
  if (id == noValue || !model.values[id].isStored())
    return false;
  const StoredTensor &data = model.values[id].data;
  return data.type == DataType::Int64 && data.elements() == 1 &&
         std::memcmp(data.bytes.data.data(), &number, sizeof number) == 0;
}

/// `reduce(table[indices[starts[i]:ends[i]]] * weights[...])`, with `ends` as `starts[1:]`.
std::optional<BagLoop> fromTorchScript(const Model &model, const Body &body) {
  auto [reduce, mode] = body.reduction();
  if (!reduce || body.graph.inputs.size() != 2 || body.graph.outputs.size() != 2 ||
      body.graph.outputs[1] != reduce->output(0) || !reduce->attribute("keepdims") ||
      reduce->integer("keepdims") != 0 || body.all("Gather").size() != 3)
    return std::nullopt;
  const AttributeRecord *axes = reduce->attribute("axes");
  if (axes ? axes->integers != std::vector<int64_t>{0} : !isStoredAs(model, reduce->input(1), 0))
    return std::nullopt;
  const NodeRecord *product = body.source(reduce->input(0), "Mul");
  const NodeRecord *lookup = body.source((product ? product : reduce)->input(0), "Gather");
  const NodeRecord *bag = lookup ? body.source(lookup->input(1), "Slice") : nullptr;
  const NodeRecord *weights = product ? body.source(product->input(1), "Slice") : bag;
  if (!bag || !weights || lookup->integer("axis") != 0 ||
      body.plain(weights->input(1)) != body.plain(bag->input(1)) ||
      body.plain(weights->input(2)) != body.plain(bag->input(2)))
    return std::nullopt;
  const NodeRecord *start = body.source(bag->input(1), "Gather");
  const NodeRecord *end = body.source(bag->input(2), "Gather");
  const NodeRecord *ends = end ? producerOf(model, end->input(0)) : nullptr;
  if (!start || !ends || ends->op != "Slice" || ends->input(0) != start->input(0) ||
      !isStoredAs(model, ends->input(1), 1) || !isStoredAs(model, ends->input(2), INT64_MAX) ||
      start->input(1) != body.graph.inputs[0] || end->input(1) != body.graph.inputs[0] ||
      !body.isOuter(lookup->input(0)) || !body.isOuter(bag->input(0)) ||
      !body.isOuter(weights->input(0)))
    return std::nullopt;
  return BagLoop{.mode = mode,
                 .offsets = start->input(0),
                 .table = lookup->input(0),
                 .indices = bag->input(0),
                 .weights = product ? weights->input(0) : noValue};
}

/// The loops of onnxscript's library, whose values keep the names that they have there.
std::optional<BagLoop> fromTorchExport(const Model &model, const Body &body) {
  auto [reduce, mode] = body.reduction();
  SmallVector<const NodeRecord *> inserts = body.all("SequenceInsert");
  if (!reduce || inserts.size() != 1 || inserts[0]->input(1) == noValue ||
      !StringRef(model.values[inserts[0]->input(1)].name).contains("row_result"))
    return std::nullopt;
  // Only the form with a padding index lists each bag's rows in an inner loop.
  bool pads = !body.all("Loop").empty();
  ValueId bag = reduce->input(0);
  // A maximum takes the last bag's rows in a branch of their own.
  if (const NodeRecord *choice = body.source(bag, "If"))
    if (const AttributeRecord *other = choice->attribute("else_branch");
        other && other->graph && other->graph->outputs.size() == 1)
      bag = other->graph->outputs[0];
  const NodeRecord *rows = body.source(bag, pads ? "Gather" : "Slice");
  auto first = llvm::find_if(body.graph.nodes, [&](const NodeRecord &node) {
    return node.op == (pads ? "Gather" : "Slice");
  });
  if (!rows || !body.isOuter(rows->input(0)) || first == body.graph.nodes.end() ||
      !body.isOuter(first->input(0)))
    return std::nullopt;
  BagLoop bags{.mode = mode, .offsets = first->input(0), .rows = rows->input(0)};
  // The order of a loop's values changes from one export to the next.
  bags.result = body.graph.outputs.back() == inserts[0]->output(0) ? 1 : 0;
  if (!pads)
    return bags;
  Body inner(*body.all("Loop").front()->attribute("body")->graph);
  if (inner.all("Gather").size() != 1 || inner.all("Equal").size() != 1)
    return std::nullopt;
  bags.indices = inner.all("Gather").front()->input(0);
  bags.padding = body.plain(inner.all("Equal").front()->input(1));
  return body.isOuter(bags.indices) && body.isOuter(bags.padding) ? std::optional(bags)
                                                                  : std::nullopt;
}

bool hasBody(const NodeRecord &node) {
  const AttributeRecord *body = node.attribute("body");
  return node.op == "Loop" && body && body->graph;
}

} // namespace

std::optional<BagLoop> asBagLoop(const Model &model, const NodeRecord &loop) {
  if (!hasBody(loop))
    return std::nullopt;
  Body body(*loop.attribute("body")->graph);
  if (!llvm::all_of(body.all("Loop"), [](const NodeRecord *inner) { return hasBody(*inner); }))
    return std::nullopt;
  return loop.outputs.size() == 1 ? fromTorchScript(model, body) : fromTorchExport(model, body);
}

void markBagLoops(Model &model) {
  DenseSet<ValueId> starts, sequences;
  for (NodeRecord &node : model.graph.nodes) {
    std::optional<BagLoop> bags = node.outputs.size() == 2 ? asBagLoop(model, node) : std::nullopt;
    if (!bags)
      continue;
    forEachNode(*node.attribute("body")->graph, [](NodeRecord &inner) { inner.isOfBags = true; });
    starts.insert(node.input(2 + bags->result));
    sequences.insert(node.output(bags->result));
  }
  for (NodeRecord &node : model.graph.nodes)
    node.isOfBags = (node.op == "SequenceEmpty" && starts.contains(node.output(0))) ||
                    (node.op == "ConcatFromSequence" && sequences.contains(node.input(0)));
}

} // namespace gradc::importer
