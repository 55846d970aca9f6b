#include "codegen/cpu/Target.h"

#include "dialects/Error.h"

#include <llvm-c/Target.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>

namespace gradc::codegen::cpu {
namespace {

struct Architecture {
  llvm::Triple::ArchType type;
  llvm::StringRef name;
  llvm::StringRef baseline;
  /// The extensions that kernels gain from.
  std::vector<std::string> features;
  /// What `--cpu portable` stands for.
  llvm::StringRef portable;
  llvm::StringRef examples;
};

const Architecture &architectureOf(const llvm::Triple &triple) {
  static const Architecture all[] = {
      {llvm::Triple::x86_64,
       "a 64-bit x86",
       "x86-64",
       {"sse3", "ssse3", "sse4.1", "sse4.2", "avx", "avx2", "fma", "f16c", "bmi", "bmi2", "avx512f",
        "avx512vl", "avx512bw", "avx512dq", "avx512bf16", matrixFeature},
       "x86-64,x86-64-v3,x86-64-v4",
       "x86-64, x86-64-v3 (AVX2), x86-64-v4 (AVX-512) or a name such as znver4"},
      {llvm::Triple::aarch64,
       "an AArch64",
       "generic",
       {}, // Linux requires NEON, so the baseline has it.
       "generic",
       "generic or a name such as cortex-a76"}};
  bool shortPointers = triple.isX32() || triple.getEnvironment() == llvm::Triple::GNUILP32;
  for (const Architecture &architecture : all)
    if (architecture.type == triple.getArch() && triple.isOSLinux() && !shortPointers)
      return architecture;
  throw Error("the target '" + triple.str() +
              "' is not supported; use --triple x86_64-linux-gnu or aarch64-linux-gnu");
}

const llvm::Target &lookUp(const llvm::Triple &triple) {
  static const bool initialized = [] {
    LLVMInitializeAllTargetInfos();
    LLVMInitializeAllTargets();
    LLVMInitializeAllTargetMCs();
    LLVMInitializeAllAsmPrinters();
    return true;
  }();
  std::string reason;
  const llvm::Target *target = llvm::TargetRegistry::lookupTarget(triple, reason);
  if (!initialized || !target)
    throw Error("this LLVM was built without the target '" + triple.str() + "'");
  return *target;
}

void sizeRegisters(Target &target, const Architecture &architecture) {
  if (architecture.type == llvm::Triple::aarch64) {
    target.vectorRegisters = 32;
  } else if (llvm::is_contained(target.features, "avx512vl")) {
    target.vectorBytes = 64;
    target.vectorRegisters = 32;
    target.cacheBytes = int64_t{1024} * 1024;
    target.multipliesPairs = llvm::is_contained(target.features, "avx512bf16");
    target.multipliesMatrices = llvm::is_contained(target.features, matrixFeature);
  } else if (llvm::is_contained(target.features, "avx")) {
    target.vectorBytes = 32;
  }
}

Target findProcessor(const llvm::Triple &triple, llvm::StringRef cpu) {
  const Architecture &architecture = architectureOf(triple);
  bool onHost = triple.getArch() == llvm::Triple(llvm::sys::getProcessTriple()).getArch();
  if (cpu == "native" && !onHost)
    throw Error("--cpu native means this machine, which is not " + triple.str() + "; try " +
                architecture.examples.str());
  bool native = cpu == "native" || (cpu.empty() && onHost);

  Target target{.triple = triple.str(),
                .cpu = (native ? llvm::sys::getHostCPUName() : cpu).str(),
                .baseline = architecture.baseline.str()};
  if (target.cpu.empty() || target.cpu == "generic")
    target.cpu = target.baseline;
  auto describe = [&](const std::string &name) {
    return std::unique_ptr<llvm::MCSubtargetInfo>(
        lookUp(triple).createMCSubtargetInfo(triple, name, ""));
  };
  if (!describe(target.baseline)->isCPUStringValid(target.cpu) ||
      (triple.isX86() && !describe(target.cpu)->checkFeatures("+64bit")))
    throw Error("--cpu " + target.cpu + " is not " + architecture.name.str() +
                " processor that LLVM knows; try " + architecture.examples.str());

  // A virtual machine may hide some of what its processor model has.
  llvm::StringMap<bool> present = llvm::sys::getHostCPUFeatures();
  std::unique_ptr<llvm::MCSubtargetInfo> model = describe(target.cpu);
  for (const std::string &feature : architecture.features)
    if (native ? present.lookup(feature) : model->checkFeatures("+" + feature))
      target.features.push_back(feature);
  sizeRegisters(target, architecture);
  return target;
}

} // namespace

Target Target::find(std::string triple, std::string cpu) {
  llvm::Triple parsed(triple.empty() ? llvm::sys::getProcessTriple()
                                     : llvm::Triple::normalize(triple));
  llvm::SmallVector<llvm::StringRef> names;
  (cpu == "portable" ? architectureOf(parsed).portable : llvm::StringRef(cpu)).split(names, ',');
  std::vector<Target> variants;
  for (llvm::StringRef name : names) {
    if (name.empty() && names.size() > 1)
      throw Error("--cpu " + cpu + " has an empty name");
    variants.push_back(findProcessor(parsed, name.trim()));
  }
  llvm::stable_sort(variants, [](const Target &a, const Target &b) {
    return a.features.size() < b.features.size();
  });
  for (auto [lesser, greater] : llvm::zip(variants, llvm::drop_begin(variants))) {
    auto isKept = [&](const std::string &one) { return llvm::is_contained(greater.features, one); };
    if (lesser.features == greater.features || !llvm::all_of(lesser.features, isKept))
      throw Error("--cpu: a variant is chosen by its extensions, and those of " + greater.cpu +
                  " do not extend those of " + lesser.cpu + "; leave one out");
  }
  Target least = variants.front();
  least.upgrades.assign(variants.begin() + 1, variants.end());
  return least;
}

std::string Target::featureFlags() const {
  return features.empty() ? "" : "+" + llvm::join(features, ",+");
}

std::string Target::cpuList() const {
  std::string list = cpu;
  for (const Target &upgrade : upgrades)
    list += "," + upgrade.cpu;
  return list;
}

std::unique_ptr<llvm::TargetMachine> Target::createMachine() const {
  llvm::Triple parsed(triple);
  return std::unique_ptr<llvm::TargetMachine>(lookUp(parsed).createTargetMachine(
      parsed, baseline, featureFlags(), llvm::TargetOptions(), llvm::Reloc::PIC_));
}

} // namespace gradc::codegen::cpu
