#pragma once

#include "runtime/cuda/Context.h"

namespace gradc::rt::cuda {

/// Matrix products through cuBLASLt. The context must be current for each call.
class Products {
public:
  /// `workspace` is on the device, and aligned to 256 bytes.
  Products(Context &context, Handle stream, std::span<std::byte> workspace, bool allowTf32);

  /// It adds to the result unless the combination is GRADC_ABI_REPLACES.
  void multiply(const gradc_abi_fused_product &fused);

private:
  struct Plan {
    std::shared_ptr<void> operation, a, b, c;
    BlasChoice choice;
  };

  Plan choosePlan(const gradc_abi_fused_product &fused) const;
  void zero(const gradc_abi_fused_product &fused) const;

  std::shared_ptr<void> handle;
  Handle stream;
  std::span<std::byte> workspace;
  bool allowTf32;
  /// By the products, with their alignments in place of their addresses.
  std::map<gradc_abi_fused_product, Plan, ByBytes> plans;
};

} // namespace gradc::rt::cuda
