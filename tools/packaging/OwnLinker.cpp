// Makes the wheel's compiler its own linker: started under LLD's name, it is LLD. A second program
// would carry LLVM again, and in the compiler's process LLD would reset LLVM's options and signals.
#include "compiler/Linker.h"

#include <lld/Common/Driver.h>
#include <llvm/Plugins/PassPlugin.h>
#include <llvm/Support/raw_ostream.h>

#include <string_view>

LLD_HAS_DRIVER(elf)

// Debian's LLD asks for Polly only to link bitcode, which no model is. This keeps Polly out.
llvm::PassPluginLibraryInfo getPollyPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, "Polly", "", [](llvm::PassBuilder &) {}};
}

namespace gradc {
namespace {

constexpr const char *linkerName = "ld.lld";

} // namespace

Linker findLinker() { return {"/proc/self/exe", linkerName}; }

// The names that --wrap=main gives.
int compilerMain(int count, char **words) asm("__real_main");
int start(int count, char **words) asm("__wrap_main");

int start(int count, char **words) {
  if (count == 0 || std::string_view(words[0]) != linkerName)
    return compilerMain(count, words);
  const std::vector<const char *> command(words, words + count);
  return lld::lldMain(command, llvm::outs(), llvm::errs(), {{lld::Gnu, &lld::elf::link}}).retCode;
}

} // namespace gradc
