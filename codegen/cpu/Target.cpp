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

bool hasRuntime(const llvm::Triple &triple) {
  if (triple.getArch() == llvm::Triple::wasm32)
    return triple.isOSEmscripten();
  if (triple.isOSWindows())
    return triple.isX86() && triple.isOSBinFormatCOFF() &&
           (triple.isWindowsGNUEnvironment() || triple.isWindowsMSVCEnvironment());
  // The calling conventions of these differ in what they ask of pointers.
  if (triple.isX32() || triple.getEnvironment() == llvm::Triple::GNUILP32 || triple.isArm64e())
    return false;
  return triple.isOSLinux() || triple.isMacOSX() || triple.getOS() == llvm::Triple::IOS;
}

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
       {}, // Every system requires NEON, so the baseline has it.
       "generic",
       "generic or a name such as cortex-a76"},
      {llvm::Triple::wasm32,
       "a WebAssembly",
       "generic",
       {"relaxed-simd"},
       "generic",
       "generic or bleeding-edge (relaxed SIMD)"}};
  for (const Architecture &architecture : all)
    if (architecture.type == triple.getArch() && hasRuntime(triple))
      return architecture;
  throw Error("the target '" + triple.str() +
              "' is not supported; use --triple with x86_64-linux-gnu, aarch64-linux-gnu, "
              "x86_64-w64-windows-gnu, x86_64-pc-windows-msvc, wasm32-unknown-emscripten, "
              "aarch64-linux-android24, arm64-apple-macos12 or arm64-apple-ios15");
}

bool isThisMachine(const llvm::Triple &triple) {
  const llvm::Triple own(llvm::sys::getProcessTriple());
  return triple.getArch() == own.getArch() && triple.getOS() == own.getOS() &&
         triple.isAndroid() == own.isAndroid();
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

void describeWasm(Target &target) {
  target.pointerBytes = 4;
  target.convertsHalves = target.steersCaches = target.flushesDenormals = false;
}

void describeX86(Target &target) {
  target.convertsHalves = llvm::is_contained(target.features, "f16c");
  target.rounds = llvm::is_contained(target.features, "sse4.1");
  if (llvm::is_contained(target.features, "avx512vl")) {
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
  if (cpu == "native" && triple.getArch() != llvm::Triple(llvm::sys::getProcessTriple()).getArch())
    throw Error("--cpu native means this machine, which is not " + triple.str() + "; try " +
                architecture.examples.str());
  bool native = cpu == "native";

  Target target{.triple = triple.str(),
                .cpu = (native ? llvm::sys::getHostCPUName() : cpu).str(),
                .baseline = architecture.baseline.str()};
  if (target.cpu == "generic")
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
  if (triple.isX86())
    describeX86(target);
  else if (triple.isWasm())
    describeWasm(target);
  else
    target.vectorRegisters = 32;
  return target;
}

} // namespace

Target Target::find(std::string triple, std::string cpu) {
  llvm::Triple parsed(triple.empty() ? llvm::sys::getProcessTriple()
                                     : llvm::Triple::normalize(triple));
  if (cpu.empty())
    cpu = isThisMachine(parsed) ? "native" : "portable";
  llvm::SmallVector<llvm::StringRef> names;
  (cpu == "portable" ? architectureOf(parsed).portable : llvm::StringRef(cpu)).split(names, ',');
  if (names.size() > 1 && parsed.isWasm())
    throw Error("--cpu: a browser refuses a whole module for one instruction that it lacks, so "
                "give one name, and build a module for each");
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
  std::vector<std::string> all = features;
  // Atomic instructions are valid in any memory, so one object serves with and without threads.
  if (llvm::Triple(triple).isWasm())
    llvm::append_range(all, std::array{"simd128", "atomics"});
  return all.empty() ? "" : "+" + llvm::join(all, ",+");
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
      parsed, baseline, featureFlags(), llvm::TargetOptions(),
      parsed.isWasm() ? llvm::Reloc::Static : llvm::Reloc::PIC_));
}

} // namespace gradc::codegen::cpu
