// Changes a model before it is translated. The compiled program and the export both follow.
#pragma once

#include "compiler/import/read/Model.h"

#include <llvm/ADT/StringSet.h>

namespace gradc::importer {

StoredTensor integerTensor(llvm::ArrayRef<int64_t> shape, llvm::ArrayRef<int64_t> values);
/// `element` is called once for each index, in order.
StoredTensor realTensor(DataType type, llvm::ArrayRef<int64_t> shape,
                        llvm::function_ref<double(int64_t)> element);
/// Uniform within `bound` of zero, and the same for the same `seed` on every machine.
StoredTensor randomTensor(DataType type, llvm::ArrayRef<int64_t> shape, double bound,
                          llvm::StringRef seed);

AttributeRecord integerAttribute(llvm::StringLiteral name, int64_t value);
AttributeRecord realAttribute(llvm::StringLiteral name, float value);
AttributeRecord integersAttribute(llvm::StringLiteral name, std::vector<int64_t> values);

/// Besides these calls, the inputs of any node outside a function, the outputs of the main graph
/// and a value's declared type may be assigned. A name that is taken gets a number.
class ModelEditor {
public:
  /// `flag` is the option that asks for the edit, such as `--head`, if one does.
  explicit ModelEditor(Model &model, llvm::StringLiteral flag = "");

  ValueId addInitializer(const std::string &name, StoredTensor data, TensorRole role);
  /// A weight that trains unless the patterns say otherwise.
  ValueId addParameter(const std::string &name, StoredTensor data);
  /// A parameter that never trains, and that every checkpoint holds.
  ValueId addStatistic(const std::string &name, StoredTensor data);
  ValueId addConstant(const std::string &name, StoredTensor data);
  ValueId addIntegers(const std::string &name, llvm::ArrayRef<int64_t> values);

  /// A standard op as opset() defines it. The node and its one result both get the name.
  ValueId addNode(const std::string &name, llvm::StringLiteral op, llvm::ArrayRef<ValueId> inputs,
                  std::vector<AttributeRecord> attributes = {});
  /// For an op whose axes are an attribute before the opset `inputSince`, and an input from then.
  ValueId addNodeWithAxes(const std::string &name, llvm::StringLiteral op, ValueId input,
                          llvm::ArrayRef<int64_t> axes, int64_t inputSince,
                          std::vector<AttributeRecord> attributes = {});

  /// A node like this one, with new results.
  NodeRecord &addCopy(const NodeRecord &node);
  /// Makes a value the result of a new node, under the name that it has.
  void computeInstead(ValueId id, llvm::StringRef op, llvm::ArrayRef<ValueId> inputs,
                      std::vector<AttributeRecord> attributes = {});

  /// The node that was added last.
  NodeRecord &lastNode() { return addedNodes.back().second; }
  /// Turns a node with one output, outside any function, into another op.
  void replace(NodeRecord &node, llvm::StringLiteral op, llvm::ArrayRef<ValueId> inputs,
               std::vector<AttributeRecord> attributes = {}) const;

  /// Makes all that read `value` read what `build` adds after it. If a node computes `value`, the
  /// result takes over its name and declared type.
  void interpose(ValueId value, llvm::function_ref<ValueId()> build);
  /// Gives `value` the name of `former`, which gets another.
  void takeName(ValueId value, ValueId former);

  /// Inserts the new nodes, and drops what no output needs any more. Until then, pointers to the
  /// model's nodes stay valid.
  void commit();

  bool hasChanges() const { return !addedNodes.empty() || model.values.size() > valueCount; }
  bool isTaken(llvm::StringRef name) const { return takenNames.contains(name); }
  int64_t opset() const { return model.opset; }

  Model &model;
  /// Where addNode puts nodes. Initializers always go to the main graph.
  Graph *graph = &model.graph;

private:
  ValueId addValue(const std::string &name, ValueRecord::Kind kind, StoredTensor data);

  llvm::StringLiteral flag;
  size_t valueCount;
  llvm::StringSet<> takenNames;
  llvm::StringMap<size_t> lastNumbers;
  std::deque<std::pair<Graph *, NodeRecord>> addedNodes;
};

} // namespace gradc::importer
