#include "runtime/cuda/Kernels.h"

namespace gradc::rt::cuda {

Kernels::Kernels(Context &context, const Program &program, const gradc_abi_device_code &code) {
  const auto load = [&](const char *ptx) {
    Handle module = nullptr;
    const int status = driver().cuModuleLoadData(&module, ptx);
    if (status == UnsupportedPtxVersion)
      fail(GRADC_INCOMPATIBLE, "the CUDA driver is too old for the PTX of program '", program->name,
           "': update it, or compile with an older --cuda-arch");
    checkDriver(status, "cuModuleLoadData");
    return modules.emplace_back(context.own(module, driver().cuModuleUnload)).get();
  };
  Handle base = load(code.ptx);
  Handle upgrades = code.upgrade_ptx != nullptr && context.capability() >= code.upgrade_capability
                        ? load(code.upgrade_ptx)
                        : nullptr;
  for (int64_t i = 0; i < code.kernel_count; ++i) {
    Kernel &kernel = kernels.emplace_back(
        Kernel{code.kernels[i],
               code.shared_bytes == nullptr ? 0 : static_cast<int>(code.shared_bytes[i])});
    const int status =
        upgrades == nullptr
            ? NotFound
            : driver().cuModuleGetFunction(&kernel.function, upgrades,
                                           concat(kernel.name, GRADC_ABI_UPGRADE_SUFFIX).c_str());
    checkDriver(status == NotFound
                    ? driver().cuModuleGetFunction(&kernel.function, base, kernel.name)
                    : status,
                "cuModuleGetFunction");
    if (kernel.sharedBytes != 0)
      GRADC_CUDA(cuFuncSetAttribute, kernel.function, MostDynamicSharedBytes, kernel.sharedBytes);
  }
}

void Kernels::launch(Handle stream, int64_t number, int64_t blocks, int64_t threads,
                     std::span<const int64_t> values) {
  const Kernel &kernel = kernels[number];
  if (blocks > INT32_MAX)
    fail(GRADC_INVALID_ARGUMENT, "kernel '", kernel.name, "' needs ", blocks,
         " blocks, which CUDA cannot launch: compile with smaller dimensions");
  pointers.clear();
  for (const int64_t &value : values)
    pointers.push_back(const_cast<int64_t *>(&value));
  const int status = driver().cuLaunchKernel(kernel.function, blocks, 1, 1, threads, 1, 1,
                                             kernel.sharedBytes, stream, pointers.data(), nullptr);
  if (status != Success)
    checkDriver(status, concat("cuLaunchKernel of '", kernel.name, "'"));
}

} // namespace gradc::rt::cuda
