// The settings and results that are fields of a table's rows: gradc_abi_rates for each parameter,
// and gradc_abi_loss_part for each mean in the loss. Their names are FIELD/ROW.
#pragma once

#include <mlir/IR/BuiltinOps.h>

namespace gradc::graph {

/// `field` is `step` or `kept`, and `element` the type that the update computes in.
inline std::string rateName(llvm::StringRef field, mlir::Type element, llvm::StringRef parameter) {
  return ((element.isF64() ? "" : "narrow_") + field + "/" + parameter).str();
}

namespace part {
constexpr llvm::StringLiteral loss = "part_loss/";
constexpr llvm::StringLiteral weight = "part_weight/";
constexpr llvm::StringLiteral scale = "part_scale/";
/// An attribute of the module.
constexpr llvm::StringLiteral count = "graph.loss_parts";
} // namespace part

inline std::string partName(llvm::StringRef field, int64_t index) {
  return (field + llvm::Twine(index)).str();
}

inline int64_t lossPartCount(mlir::ModuleOp module) {
  auto count = module->getAttrOfType<mlir::IntegerAttr>(part::count);
  return count ? count.getInt() : 0;
}

/// The setting that the gradient of a result starts from, or nothing.
inline std::string seedOf(llvm::StringRef result) {
  if (result.consume_front(part::loss))
    return (part::scale + result).str();
  return result == "loss" ? "loss_scale" : "";
}

} // namespace gradc::graph
