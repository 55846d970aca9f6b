#include "codegen/cpu/Generate.h"

#include "codegen/Entries.h"
#include "codegen/cpu/Kernel.h"
#include "codegen/cpu/Partition.h"
#include "codegen/cpu/Substitutes.h"
#include "dialects/Error.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/OptBisect.h>
#include <llvm/Linker/Linker.h>
#include <llvm/Target/TargetMachine.h>

using namespace mlir;

namespace gradc::codegen::cpu {
namespace {

/// The generators have already tiled and vectorised, so this only tidies up and hoists.
constexpr const char *pipeline =
    "always-inline,globaldce,"
    "function(early-cse<memssa>,instcombine<no-verify-fixpoint>,simplifycfg,"
    "loop-mssa(loop-rotate,licm),early-cse,"
    "instcombine<no-verify-fixpoint>,simplifycfg,adce)";

int64_t kernelScratchBytes(ModuleOp plan, const Target &target) {
  int64_t most = 0;
  for (auto kernel : plan.getOps<plan::KernelOp>()) {
    if (kernel.getKind() == plan::KernelKind::Contraction)
      most = std::max(most, contractionScratchBytes(kernel, target));
    else if (kernel.getKind() == plan::KernelKind::Sort)
      most = std::max(most, sortScratchBytes(kernel, target));
  }
  return most;
}

/// For this processor, and not its upgrades.
int64_t ownWorkerBytes(ModuleOp plan, const Target &target) {
  uint64_t arenaBytes = 0;
  for (auto entry : plan.getOps<plan::EntryOp>())
    arenaBytes = std::max(arenaBytes, entry.getWorkerBytes().value_or(0));
  return kernelScratchBytes(plan, target) + static_cast<int64_t>(arenaBytes);
}

void requireAddressable(ModuleOp plan, const Interface &interface, const Target &target) {
  if (target.pointerBytes == 8)
    return;
  int64_t bytes = 0;
  for (auto entry : plan.getOps<plan::EntryOp>())
    bytes =
        std::max(bytes, entry.getSavedBytesAttr().getInt() + entry.getScratchBytesAttr().getInt());
  for (graph::DeclareOp tensor : llvm::concat<const graph::DeclareOp>(
           interface.inputs, interface.outputs, interface.parameters))
    bytes += graph::maxElements(graph::shapeOf(tensor.getType())) *
             graph::byteWidth(graph::elementOf(tensor.getType()));
  if (bytes > INT32_MAX)
    throw Error(
        llvm::formatv("the model's tensors and workspace take {0} MB, and a trainer on {1} "
                      "has only 2 GiB: compile with smaller dimensions, --workspace-budget or "
                      "--quantize",
                      bytes / 1000000, target.triple));
}

/// The kernels and partitions for one processor.
OwningOpRef<ModuleOp> writeCode(ModuleOp plan, const Interface &interface, const Target &target) {
  OwningOpRef<ModuleOp> module = ModuleOp::create(UnknownLoc::get(plan.getContext()));
  KernelFunctions kernels;
  for (auto kernel : plan.getOps<plan::KernelOp>()) {
    KernelEmitter emitter(*module, interface, kernel, target);
    if (kernel.getKind() == plan::KernelKind::Contraction)
      emitContractionKernel(emitter);
    else if (kernel.getKind() == plan::KernelKind::Sort)
      emitSortKernel(emitter);
    else
      emitLoopKernel(emitter);
    kernels[kernel.getSymNameAttr()] = emitter.finish();
  }
  writePartitions(*module, plan, interface, kernels, kernelScratchBytes(plan, target));
  return module;
}

std::unique_ptr<llvm::Module> lower(ModuleOp module, ModuleOp plan, const Interface &interface,
                                    const Target &target, llvm::LLVMContext &context) {
  writeSupport(module, plan, interface);
  substituteMissingInstructions(module, target);
  std::unique_ptr<llvm::TargetMachine> machine = target.createMachine();
  module->setAttr(
      LLVM::LLVMDialect::getDataLayoutAttrName(),
      StringAttr::get(module.getContext(), machine->createDataLayout().getStringRepresentation()));
  context.setDiscardValueNames(true);
  std::unique_ptr<llvm::Module> lowered = lowerToLlvm(module, context);
  // This lets the variants of an object share one copy.
  lowered->getNamedGlobal(constantsSymbol)->setUnnamedAddr(llvm::GlobalValue::UnnamedAddr::Global);

  std::string vectorBits = std::to_string(target.vectorBytes * 8);
  for (llvm::Function &function : *lowered) {
    if (function.isDeclaration())
      continue;
    function.addFnAttr("target-cpu", target.baseline);
    function.addFnAttr("target-features", target.featureFlags());
    function.addFnAttr("tune-cpu", target.cpu);
    function.addFnAttr("prefer-vector-width", vectorBits);
    function.addFnAttr("min-legal-vector-width", vectorBits);
    if (machine->getTargetTriple().isOSDarwin()) // Apple's ABI requires a chain of frames.
      function.addFnAttr("frame-pointer", "non-leaf");
    function.setDoesNotThrow();
    function.setUWTableKind(llvm::UWTableKind::Default);
  }
  return lowered;
}

std::string featuresOf(const llvm::Module &code, const Target &target) {
  std::vector<std::string> needed = target.features;
  if (!code.getFunction("llvm.x86.ldtilecfg"))
    std::erase(needed, matrixFeature);
  return llvm::join(needed, ",");
}

/// A register tile fits the registers in the order that it is written in. For AArch64, LLVM's
/// scheduler would pull the loads of later steps forward, and the sums would spill.
struct TilesKeepTheirOrder : llvm::OptPassGate {
  bool isEnabled() const override { return true; }
  bool shouldRunPass(StringRef pass, StringRef function) const override {
    return pass != "machine-scheduler" || !function.contains("(tile.");
  }
};

std::string printObject(llvm::Module &module, const Target &target, Format format) {
  // The function that returns the descriptor has no attributes, and so gets this machine's.
  std::unique_ptr<llvm::TargetMachine> machine = target.createMachine();
  optimize(module, *machine, pipeline);
  if (!target.upgrades.empty())
    optimize(module, *machine, "constmerge");
  if (static TilesKeepTheirOrder gate; machine->getTargetTriple().isAArch64())
    module.getContext().setOptPassGate(gate);
  return print(module, *machine, format);
}

} // namespace

int64_t workerBytes(ModuleOp plan, const Target &target) {
  int64_t most = ownWorkerBytes(plan, target);
  for (const Target &variant : target.upgrades)
    most = std::max(most, ownWorkerBytes(plan, variant));
  return most;
}

std::string generate(ModuleOp plan, const Interface &interface, const Target &target,
                     ProgramFacts facts, Format format) {
  requireAddressable(plan, interface, target);
  loadDialects(*plan.getContext());
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> object;
  auto addVariant = [&](const Target &variant) {
    ProgramFacts own = facts;
    own.workerBytes = ownWorkerBytes(plan, variant);
    std::unique_ptr<llvm::Module> upgrade = std::exchange(
        object, lower(*writeCode(plan, interface, variant), plan, interface, variant, context));
    own.cpuFeatures = featuresOf(*object, variant);
    if (upgrade && llvm::Linker::linkModules(*object, std::move(upgrade)))
      throw Error("a fault in gradc: the variants of the object cannot be linked");
    addDescriptor(*object, plan, interface, own, /*isUpgrade=*/&variant != &target);
  };
  llvm::for_each(llvm::reverse(target.upgrades), addVariant);
  addVariant(target);
  return printObject(*object, target, format);
}

std::string finishObject(ModuleOp module, ModuleOp plan, const Interface &interface,
                         const Target &target, ProgramFacts facts, Format format) {
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> object = lower(module, plan, interface, target, context);
  facts.cpuFeatures = featuresOf(*object, target);
  addDescriptor(*object, plan, interface, facts);
  return printObject(*object, target, format);
}

} // namespace gradc::codegen::cpu
