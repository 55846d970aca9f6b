#include "codegen/cuda/Ptx.h"

#include "dialects/Error.h"

#include <llvm-c/Target.h>
#include <llvm/IR/Module.h>
#include <llvm/IRReader/IRReader.h>
#include <llvm/Linker/Linker.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/SourceMgr.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/IPO/Internalize.h>

namespace gradc::codegen::cuda {
namespace {

/// The oldest that current toolkits support. A driver compiles its PTX for any later device.
constexpr int64_t oldestCapability = 75;
constexpr const char *triple = "nvptx64-nvidia-cuda";
/// The usual pipeline would merge the like members of a batch, and hold all their addresses at
/// once.
constexpr const char *pipeline =
    "nvvm-reflect,always-inline,cgscc(inline),globaldce,"
    "function(sroa,nvvm-intr-range,early-cse<memssa>,instcombine<no-verify-fixpoint>,simplifycfg,"
    "correlated-propagation,loop-mssa(loop-rotate,licm),loop(indvars),loop-unroll<O2>,sroa,early-"
    "cse<memssa>,"
    "instcombine<no-verify-fixpoint>,simplifycfg,adce)";

const llvm::Target &backEnd() {
  static const llvm::Target *target = [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    std::string reason;
    return llvm::TargetRegistry::lookupTarget(llvm::Triple(triple), reason);
  }();
  return *target;
}

std::unique_ptr<llvm::Module> loadLibdevice(llvm::LLVMContext &context, llvm::StringRef needed) {
  const char *given = std::getenv("CUDA_HOME");
  for (const char *home : {given, "/usr/local/cuda", "/usr/lib/cuda", "/opt/cuda"}) {
    llvm::SMDiagnostic ignored;
    if (home && (!given || home == given))
      if (auto library = llvm::getLazyIRFileModule(
              std::string(home) + "/nvvm/libdevice/libdevice.10.bc", ignored, context))
        return library;
  }
  throw Error("on CUDA, the function " + needed.str() +
              " comes from the toolkit's nvvm/libdevice/libdevice.10.bc; "
              "install the CUDA toolkit, or set CUDA_HOME to its folder");
}

} // namespace

int64_t capabilityOf(llvm::StringRef architecture) {
  if (architecture.empty())
    return oldestCapability;
  std::unique_ptr<llvm::MCSubtargetInfo> known(
      backEnd().createMCSubtargetInfo(llvm::Triple(triple), "", ""));
  int64_t capability = 0;
  if (!known->isCPUStringValid(architecture) ||
      architecture.substr(3).getAsInteger(10, capability) || capability < oldestCapability)
    throw Error("--cuda-arch " + architecture.str() +
                " is not supported; try sm_75, sm_80, sm_90 or sm_100");
  return capability;
}

std::string printKernels(llvm::Module &module, int64_t capability, Format format) {
  std::unique_ptr<llvm::TargetMachine> machine(
      backEnd().createTargetMachine(llvm::Triple(triple), "sm_" + std::to_string(capability), "",
                                    llvm::TargetOptions(), std::nullopt));
  std::string libraryFunction;
  for (llvm::Function &function : module) {
    if (function.isDeclaration() && !function.isIntrinsic() && !function.use_empty()) {
      libraryFunction = function.getName();
      function.setName("__nv_" + libraryFunction);
      function.setDoesNotAccessMemory();
    }
  }
  optimize(module, *machine, pipeline);
  if (format == Format::Llvm)
    return print(module, *machine, format);

  if (!libraryFunction.empty()) {
    std::unique_ptr<llvm::Module> library = loadLibdevice(module.getContext(), libraryFunction);
    library->setTargetTriple(module.getTargetTriple());
    library->setDataLayout(module.getDataLayout());
    if (llvm::Linker::linkModules(module, std::move(library), llvm::Linker::LinkOnlyNeeded))
      throw Error("libdevice cannot be linked; check the CUDA toolkit that CUDA_HOME names");
    llvm::internalizeModule(module, [](const llvm::GlobalValue &value) {
      const auto *function = llvm::dyn_cast<llvm::Function>(&value);
      return function && function->getCallingConv() == llvm::CallingConv::PTX_Kernel;
    });
    optimize(module, *machine, pipeline);
  }
  return print(module, *machine, Format::Assembly);
}

} // namespace gradc::codegen::cuda
