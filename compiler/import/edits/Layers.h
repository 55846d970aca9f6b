// What the edits share about linear layers.
#pragma once

#include "compiler/import/edits/ModelEditor.h"

namespace gradc::importer {

class Producers {
public:
  explicit Producers(Model &model);
  /// The node of the main graph that computes a value, or null.
  NodeRecord *operator[](ValueId id) const { return nodes.lookup(id); }

private:
  llvm::DenseMap<int64_t, NodeRecord *> nodes;
};

/// A Gemm, MatMul or Conv with a stored weight.
struct LinearLayer {
  NodeRecord *product = nullptr;
  /// The Add of a stored vector that follows, if there is one.
  NodeRecord *addition = nullptr;
  ValueId weight = noValue;
  /// Whether a Transpose lies between the weight and the product.
  bool isTransposed = false;
};

/// Goes back from `value` through the ops in `passed`. Returns the layer that it comes to, or the
/// node that it stops at, which is null at an input.
std::variant<LinearLayer, const NodeRecord *>
findLayerBefore(Model &model, ValueId value, llvm::ArrayRef<llvm::StringRef> passed);

/// The output that a loss is put on by default.
ValueId firstFloatOutput(const Model &model);

/// Uniform within `1 / sqrt(inputs)`, as in PyTorch.
StoredTensor freshWeight(DataType type, llvm::ArrayRef<int64_t> shape, size_t outputAxis);
StoredTensor filledTensor(DataType type, llvm::ArrayRef<int64_t> shape, double value);

} // namespace gradc::importer
