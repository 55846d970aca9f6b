// Which node computes each value and which ones read it, in all the graphs of a model. It holds
// until nodes are added or dropped.
#pragma once

#include "compiler/import/read/Model.h"

namespace gradc::importer {

/// An input of a node.
struct Port {
  NodeRecord *node = nullptr;
  size_t index = 0;

  ValueId &value() const { return node->inputs[index]; }
  auto operator<=>(const Port &) const = default;
};

class Wiring {
public:
  explicit Wiring(Model &model) : producers(model.values.size()), readers(model.values.size()) {
    forEachNode(model.graph, [&](NodeRecord &node) {
      for (auto [index, input] : llvm::enumerate(node.inputs))
        if (input != noValue)
          readers[input].push_back({&node, index});
      for (ValueId output : node.outputs)
        if (output != noValue)
          producers[output] = &node;
    });
  }

  /// Null unless a node computes it, and one of this op if that is given.
  NodeRecord *producer(ValueId id, llvm::StringRef op = "") const {
    NodeRecord *node = knows(id) ? producers[id] : nullptr;
    return node && (op.empty() || node->op == op) ? node : nullptr;
  }
  llvm::ArrayRef<Port> readersOf(ValueId id) const {
    return knows(id) ? llvm::ArrayRef(readers[id]) : llvm::ArrayRef<Port>();
  }
  /// Null unless it is read just once, and by this op if that is given.
  NodeRecord *onlyReader(ValueId id, llvm::StringRef op = "") const {
    NodeRecord *node = readersOf(id).size() == 1 ? readersOf(id)[0].node : nullptr;
    return node && (op.empty() || node->op == op) ? node : nullptr;
  }
  /// Goes back through the first inputs of these ops. Exports chain only a few.
  ValueId behind(ValueId id, llvm::ArrayRef<llvm::StringRef> ops) const {
    constexpr int maxSteps = 16;
    for (int step = 0; step < maxSteps && producer(id) && llvm::is_contained(ops, producer(id)->op);
         ++step)
      id = producer(id)->input(0);
    return id;
  }

private:
  bool knows(ValueId id) const { return id != noValue && id < std::ssize(producers); }

  std::vector<NodeRecord *> producers;
  std::vector<std::vector<Port>> readers;
};

} // namespace gradc::importer
