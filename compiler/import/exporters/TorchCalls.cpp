#include "compiler/import/exporters/Exporters.h"
#include "compiler/import/exporters/FxCall.h"
#include "compiler/import/roles/Restorer.h"

using namespace mlir;

namespace gradc::importer {
namespace {

void markEmbedding(const FxCall &call, Marks &marks) {
  if (int64_t row = 0; !call.argument(2).getAsInteger(10, row) && row >= 0)
    marks.paddingRow = row;
  marks.scalesByFrequency |= call.argument(3) == "True";
  marks.isSparse |= call.argument(4) == "True";
}

/// The exporter writes `detach` as an Identity, and its optimizer removes that.
class Detacher {
public:
  Detacher(Model &model, const FxCalls &calls)
      : model(model), calls(calls), wiring(model), restorer(model) {
    forEachGraph(model.graph, [&](Graph &graph) {
      for (const NodeRecord &node : graph.nodes)
        graphs[&node] = &graph;
    });
  }

  void restore() {
    for (const FxCall &call : calls.all)
      if (llvm::any_of(call.tensors, [&](StringRef name) { return isRemovedDetach(name); }))
        for (const Port &port : detachedOperands(call))
          stop(port);
    restorer.finish();
  }

private:
  bool isRemovedDetach(StringRef name) const { return isDetach(name) && !calls.contains(name); }

  /// The inputs of a call's nodes that come from outside it, and that training can change.
  SmallVector<Port> operandsOf(const FxCall &call) const {
    SmallVector<Port> operands;
    for (NodeRecord *node : call.nodes)
      for (auto [index, id] : llvm::enumerate(node->inputs))
        if (id != noValue && calls.of(wiring.producer(id)) != &call && node->op != "Shape" &&
            mayHaveGradient(model.values[id]))
          operands.push_back({node, index});
    return operands;
  }

  static bool mayHaveGradient(const ValueRecord &value) {
    if (value.isStored())
      return value.role.kind == Role::Parameter;
    return value.declared.element == DataType::Undefined || isFloat(value.declared.element);
  }

  /// Whether an argument of the call other than a `detach` is this operand.
  bool isNamedBy(const FxCall &call, ValueId id) const {
    const ValueRecord &value = model.values[id];
    if (value.isStored() && !value.role.author.empty()) {
      std::string placeholder = "p_" + StringRef(value.role.author).lower();
      std::ranges::replace(placeholder, '.', '_');
      if (llvm::is_contained(call.tensors, placeholder))
        return true;
    }
    return !isDetach(value.name) &&
           (llvm::is_contained(call.tensors, value.name) ||
            llvm::is_contained(call.tensors, calls.nameOf(wiring.producer(id))));
  }

  SmallVector<Port> detachedOperands(const FxCall &call) const {
    SmallVector<Port> operands = operandsOf(call);
    auto detaches = static_cast<size_t>(
        llvm::count_if(call.tensors, [&](StringRef name) { return isRemovedDetach(name); }));
    if (detaches == call.tensors.size())
      return operands;

    // Those that the other arguments do not account for.
    SmallVector<Port> open = llvm::filter_to_vector(
        operands, [&](const Port &port) { return !isNamedBy(call, port.value()); });
    std::set<ValueId> distinct;
    for (const Port &port : open)
      distinct.insert(port.value());
    if (std::optional<SmallVector<Port>> inOrder = byPosition(call, operands))
      return *inOrder;
    bool hasOtherGaps = llvm::any_of(call.tensors, [&](StringRef name) {
      return !isDetach(name) && isRearranging(name) && !calls.contains(name);
    });
    if (operands.empty() || (!open.empty() && distinct.size() <= detaches && !hasOtherGaps) ||
        (open.empty() && readsStoredConstant(call)))
      return open;
    throw Error(call.nodes.front()->label() +
                ": PyTorch detached one of its operands, and the file does not show which; export "
                "the model with gradc.torch.export, or with optimize=False");
  }

  /// A tensor made in `forward` is detached too, and has become an initializer.
  bool readsStoredConstant(const FxCall &call) const {
    return llvm::any_of(call.nodes, [&](const NodeRecord *node) {
      return llvm::any_of(node->inputs, [&](ValueId id) {
        return id != noValue && model.values[id].isStored() && !mayHaveGradient(model.values[id]);
      });
    });
  }

  /// Most calls become a first node that takes their tensors in order, and others that take only
  /// its result.
  std::optional<SmallVector<Port>> byPosition(const FxCall &call, ArrayRef<Port> operands) const {
    const NodeRecord *first = call.nodes.front();
    if (first->inputs.size() != call.tensors.size() ||
        llvm::is_contained({"rsub", "addmm", "baddbmm", "masked_fill"}, call.op) ||
        llvm::any_of(operands, [&](const Port &port) { return port.node != first; }))
      return std::nullopt;
    return llvm::filter_to_vector(
        operands, [&](const Port &port) { return isRemovedDetach(call.tensors[port.index]); });
  }

  void stop(const Port &port) {
    const NodeRecord *source = wiring.producer(port.value());
    if (source && source->marks.stopsGradient)
      return;
    restorer.graph = graphs.lookup(port.node);
    port.value() =
        restorer.addNode(model.values[port.value()].name + "/detach", "Identity", port.value());
    restorer.lastNode().marks.stopsGradient = true;
  }

  Model &model;
  const FxCalls &calls;
  Wiring wiring;
  Restorer restorer;
  DenseMap<const NodeRecord *, Graph *> graphs;
};

} // namespace

void markTorchCalls(Model &model) {
  // gradc's own exports have their marks already.
  if (!model.declaredRoles.empty())
    return;
  FxCalls calls(model);
  for (const FxCall &call : calls.all) {
    for (NodeRecord *node : call.nodes) {
      if (isDetach(call.op))
        node->marks.stopsGradient = true;
      if (call.op == "embedding" && node->op == "Gather")
        markEmbedding(call, node->marks);
      // The exporter writes the inference form, whatever the module's mode.
      if (call.op == "_native_batch_norm_legit_functional" && call.argument(5) == "True" &&
          node->op == "BatchNormalization")
        node->marks.trains = true;
    }
  }
  Detacher(model, calls).restore();
}

} // namespace gradc::importer
