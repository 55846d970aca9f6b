// The parameters and buffers that PyTorch's newer exporter lists, and which of them each use of an
// initializer stands for. That may not be the one whose name the initializer has, because the
// exporter merges equal tensors.
#pragma once

#include "compiler/import/exporters/FxCall.h"
#include "compiler/import/roles/Places.h"

#include <set>

namespace gradc::importer {

/// What a tensor is made of.
struct Provenance {
  /// The module's parameters and buffers. A literal has none.
  std::vector<std::string> sources;
  Layout layout = Layout::Unknown;
  /// The exporter computed it from a convolution or a product and the BatchNorm after it.
  bool isFused = false;
};

class TorchState {
public:
  TorchState(const Model &model, const FxCalls &calls);

  bool isParameter(llvm::StringRef name) const { return kinds.lookup(name) == "PARAMETER"; }
  bool isBuffer(llvm::StringRef name) const { return kinds.lookup(name) == "BUFFER"; }
  bool isListed(llvm::StringRef name) const { return kinds.contains(name); }
  /// The module's tensor that an argument such as `%p_fc_bias` is, or nothing.
  llvm::StringRef targetOf(llvm::StringRef argument) const {
    return targets.lookup(argument.ltrim('%'));
  }
  /// The calls that the exporter folded into a tensor, with the tensor's own last.
  llvm::SmallVector<llvm::StringRef> foldedCalls(const ValueRecord &value) const;

  /// By the tensor's own name and metadata.
  Provenance provenanceOf(const ValueRecord &value) const;
  /// By what the call of a node that reads it says.
  Provenance provenanceAt(const Use &use, const ValueRecord &value) const;

  /// In the module's order.
  std::vector<llvm::StringRef> parameters;

private:
  /// Empty where the call does not show which of its arguments an input is.
  llvm::StringRef argumentAt(const Port &port, const ValueRecord &value) const;
  std::optional<Provenance> byArgument(const Port &port, const ValueRecord &value) const;
  std::optional<Provenance> byAllArguments(const FxCall &call, const Port &port,
                                           const ValueRecord &value) const;
  /// The parameter that a module means where it reads a tensor that was folded from `source`.
  std::string ownParameter(llvm::StringRef module, llvm::StringRef source, bool isSplat) const;

  const FxCalls &calls;
  llvm::StringMap<llvm::StringRef> kinds, targets;
  /// The parameters that no initializer has or was folded from, and that no call names.
  std::set<std::string, std::less<>> untraced;
  llvm::StringMap<llvm::SmallVector<llvm::StringRef, 1>> untracedByModule;
};

} // namespace gradc::importer
