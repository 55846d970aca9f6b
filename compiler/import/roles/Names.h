// What the name of a stored tensor says of it.
#pragma once

#include <llvm/ADT/StringRef.h>

namespace gradc::importer {

llvm::StringRef lastPart(llvm::StringRef dotted);
/// All but the last part.
llvm::StringRef ownerOf(llvm::StringRef dotted);
/// Joins two paths, of which the first may be empty.
std::string dotted(llvm::StringRef path, llvm::StringRef rest);
/// `add` for `add_12`.
llvm::StringRef withoutNumber(llvm::StringRef name);

/// Whether an exporter made the name up, as it does `val_56` and `onnx::MatMul_715`.
bool isGeneratedName(llvm::StringRef name);
/// PyTorch's older exporter names what it computes from parameters or buffers after the op that
/// reads it, and records no source.
inline bool isUntracedFold(llvm::StringRef name) {
  return name.starts_with("onnx::") && withoutNumber(name) != name;
}
/// Such as `weight` or `in_proj_bias`, which the layers of a library have.
bool isLayerParameterName(llvm::StringRef name);
/// Those, and the names that authors give parameters of their own, such as `cls_token`.
bool isParameterName(llvm::StringRef name);
/// Such as `std`.
bool isBufferName(llvm::StringRef name);
/// Such as `inv_freq` or `causal_mask`, which follow from a model's settings and not from data.
bool isFixedTableName(llvm::StringRef name);

} // namespace gradc::importer
