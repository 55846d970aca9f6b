// Walks a model's nodes and builds its module. It holds what the nodes share.
#pragma once

#include "compiler/import/translate/Dimensions.h"
#include "compiler/import/translate/PackedIntegers.h"
#include "compiler/import/translate/Parameters.h"
#include "compiler/import/translate/Requirements.h"

#include <llvm/ADT/StringSet.h>

#include <set>

namespace gradc::importer {

/// For a tensor that no machine could hold. Intermediate ones may be larger, since they fuse away.
void refuseAbsurdShape(ShapeRef shape);

class Translator {
public:
  Translator(const Model &model, const ParameterPlan &plan, const ImportOptions &options,
             mlir::MLIRContext &context);

  ImportedModel translate(const Dimensions &dimensions);
  /// The first steps of that, for a caller that only wants to see tensors.
  void declareInputs(const Dimensions &dimensions);
  void translateNode(const NodeRecord &record);

  const Model &model;
  const ImportOptions &options;
  Builder b;
  Facts facts;
  Requirements requirements;

  Tensor valueOf(ValueId id);
  Tensor literal(const StoredTensor &data);
  /// The type that ONNX gives a value of packed integers. For other values it is Undefined.
  DataType packedTypeOf(ValueId id) const;
  /// The same for a node's result. It refuses a node that cannot take its packed inputs.
  DataType packedResultOf(const NodeRecord &record) const;
  /// The bytes behind a value, if it is stored and of a packed type.
  std::optional<PackedIntegers> storedPacked(ValueId id);
  /// Imports a subgraph where the builder is.
  Tensors translateGraph(const Graph &graph, llvm::ArrayRef<Tensor> arguments);
  /// Imports a loop's body. `iteration` keeps its random numbers apart.
  Tensors translateBody(const Graph &body, llvm::ArrayRef<Tensor> arguments, Tensor iteration);
  mlir::Block &body() const { return *top; }
  /// Nothing unless it reads a parameter.
  std::optional<StoredTensor> storedAt(ReadOp read) const;
  bool isInRegion() const { return b.getBlock() != top; }

  /// A scalar bool.
  Tensor isTraining();
  /// Whether a random layer is on in training, by its mark and the options.
  bool drops(const NodeRecord &record) const;
  /// A key that no other call of this, and no other iteration, gets.
  Tensor freshRandomKey();

  /// A name for an extent that this node computes, which no other has.
  std::string nameExtent(const NodeRecord &record);

  /// Whether the value is a running statistic that training can update from here.
  bool canUpdate(ValueId id) const;
  /// Later nodes read the new value, and the entry writes the last one.
  void update(ValueId id, Tensor value);
  /// Records that an input is valid below `limit`, if `indices` are just that input rearranged.
  void noteIndexLimit(Tensor indices, int64_t limit);
  /// Quantised integers have a twin in floating point, with the same values and a gradient.
  void setRealTwin(Tensor integers, Tensor twin) { realTwins[integers.value()] = twin; }
  /// The tensor itself if it has none.
  Tensor realTwinOf(Tensor tensor) const { return realTwins.lookup_or(tensor.value(), tensor); }
  void warn(const llvm::Twine &message);

private:
  Tensors importNode(const NodeRecord &record);
  void cutAfter(const NodeRecord &record);
  Tensor atTop(llvm::function_ref<Tensor()> build);
  mlir::Location named(llvm::StringRef name) { return mlir::NameLoc::get(b.getStringAttr(name)); }
  DeclareOp declare(Slot slot, llvm::StringRef name, mlir::Type type);
  Tensor readStored(ValueId id);
  void writeOutputs();
  void describeEnds();

  // In Constants.cpp.
  void foldConstants();
  void outlineLargeConstants();
  void declareParameters();
  std::string uniqueName(llvm::StringRef wanted);

  struct OpCounter : mlir::OpBuilder::Listener {
    void notifyOperationInserted(mlir::Operation *, mlir::OpBuilder::InsertPoint) override {
      ++count;
    }
    int64_t count = 0;
  } createdOps;
  const ParameterPlan &plan;
  const Dimensions *namedDimensions = nullptr;
  ImportedModel result;
  EntryOp entry;
  mlir::Block *top;
  std::vector<Tensor> values;
  Tensor training, randomKey;
  uint64_t randomStreams = 0;
  Tensors iterations;
  llvm::DenseMap<mlir::Value, Tensor> realTwins;
  /// Of the results of nodes.
  std::map<ValueId, DataType> packedTypes;
  std::map<ValueId, Tensor> packedBytes;
  llvm::StringMap<DeclareOp> inputs;
  /// The stored values that are read as parameters, by their names there.
  std::map<ValueId, std::string> parameters;
  std::set<ValueId> updated;
  /// The stored value that each large literal came from.
  llvm::DenseMap<mlir::Operation *, ValueId> literals;
  llvm::StringSet<> parameterNames, extentNames;
  int64_t literalElements = 0;
};

} // namespace gradc::importer
