#include "codegen/cuda/Generate.h"

#include "codegen/cuda/Partition.h"
#include "codegen/cuda/Ptx.h"

#include <gradc/abi.h>
#include <llvm/IR/Module.h>
#include <llvm/Transforms/Utils/Cloning.h>

using namespace mlir;

namespace gradc::codegen::cuda {
namespace {

/// Keeps the twins for a later device, or else all other kernels.
void keepKernels(llvm::Module &module, bool upgrades) {
  for (llvm::Function &function : llvm::make_early_inc_range(module))
    if (!function.isDeclaration() &&
        function.getName().ends_with(GRADC_ABI_UPGRADE_SUFFIX) != upgrades)
      function.eraseFromParent();
}

} // namespace

std::string generate(ModuleOp plan, const Interface &interface, const cpu::Target &host,
                     int64_t capability, ProgramFacts facts, Format format) {
  loadGpuDialects(*plan.getContext());
  OwningOpRef<ModuleOp> onHost = ModuleOp::create(UnknownLoc::get(plan.getContext()));
  OwningOpRef<ModuleOp> onDevice = ModuleOp::create(onHost->getLoc());
  Kernels kernels(*onDevice, plan, interface, capability);
  writePartitions(*onHost, plan, interface, kernels);

  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> lowered = lowerToNvvm(*onDevice, context);
  DeviceCode &code = facts.deviceCode.emplace(kernels.description);
  if (format == Format::Llvm)
    return printKernels(*lowered, std::max(capability, code.upgradeCapability), format);
  if (code.upgradeCapability != 0) {
    std::unique_ptr<llvm::Module> upgrades = llvm::CloneModule(*lowered);
    keepKernels(*upgrades, /*upgrades=*/true);
    keepKernels(*lowered, /*upgrades=*/false);
    code.upgradePtx = printKernels(*upgrades, code.upgradeCapability, format);
  }
  code.ptx = printKernels(*lowered, capability, format);
  if (format != Format::Object)
    return code.ptx;
  return cpu::finishObject(*onHost, plan, interface, host, facts, format);
}

} // namespace gradc::codegen::cuda
