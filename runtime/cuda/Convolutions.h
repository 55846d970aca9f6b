#pragma once

#include "runtime/cuda/Context.h"

namespace gradc::rt::cuda {

/// Convolutions through cuDNN. The context must be current for each call.
class Convolutions {
public:
  /// `workspace` is on the device, and serves where the program has planned none that is larger.
  Convolutions(Context &context, Handle stream, std::span<std::byte> workspace, bool allowTf32);

  void run(const gradc_abi_convolution &convolution);

private:
  /// The descriptors that a plan was made from, and the plan last.
  using Plan = std::vector<std::shared_ptr<void>>;

  Plan choosePlan(const gradc_abi_convolution &convolution, size_t workspaceBytes) const;

  std::shared_ptr<void> handle;
  Handle stream;
  std::span<std::byte> sharedWorkspace;
  bool allowTf32;
  /// By the convolutions without their addresses.
  std::map<gradc_abi_convolution, Plan, ByBytes> plans;
};

} // namespace gradc::rt::cuda
