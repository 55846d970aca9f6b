// The call that PyTorch's newer exporter made a node from. Its arguments name the true parameters
// and steps, also those that the optimizer has since merged or removed.
#pragma once

#include "compiler/import/read/Wiring.h"

#include <llvm/ADT/StringMap.h>
#include <llvm/ADT/StringSet.h>

namespace gradc::importer {

struct FxCall {
  /// `linear` for `torch.ops.aten.linear.default`.
  llvm::StringRef op;
  /// As Python prints them. A tensor's name starts with `%`.
  llvm::SmallVector<llvm::StringRef> arguments;
  /// The tensors among them in order, also those in lists and keywords, without the `%`.
  llvm::SmallVector<llvm::StringRef> tensors;
  /// The nodes that it became, in order.
  llvm::SmallVector<NodeRecord *> nodes;

  llvm::StringRef argument(size_t index) const {
    return index < arguments.size() ? arguments[index] : "None";
  }
  bool isBatchNorm() const { return op.contains("batch_norm"); }
};

class FxCalls {
public:
  explicit FxCalls(Model &model);

  /// Null for a node without one.
  const FxCall *of(const NodeRecord *node) const { return byNode.lookup(node); }
  /// Whether a node of the model still comes from the call of this name.
  bool contains(llvm::StringRef name) const { return names.contains(name); }
  llvm::StringRef nameOf(const NodeRecord *node) const;

  std::deque<FxCall> all;

private:
  llvm::DenseMap<const NodeRecord *, FxCall *> byNode;
  llvm::StringSet<> names;
};

/// Which arguments of a layer's call are its weight and its bias. A norm's statistics follow those.
struct LayerArguments {
  size_t weight;
  size_t bias = SIZE_MAX - 2;
};
std::optional<LayerArguments> layerArgumentsOf(const FxCall &call);

/// Whether the call of this name only rearranges, repeats or copies its operand.
bool isRearranging(llvm::StringRef name);
/// Whether it may give an element several times.
bool isRepeating(llvm::StringRef name);
/// Whether it gives a part.
bool isSlicing(llvm::StringRef name);
/// Whether it makes a tensor of nothing but numbers.
bool isLiteral(llvm::StringRef name);
bool isDetach(llvm::StringRef name);

} // namespace gradc::importer
