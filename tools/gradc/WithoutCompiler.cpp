#include "compiler/Check.h"
#include "compiler/Compiler.h"
#include "tools/gradc/Command.h"
#include "tools/gradc/Toolchain.h"

#include <unistd.h>

namespace gradc {
namespace {

[[noreturn]] void handOver() {
  const auto program =
      std::filesystem::canonical("/proc/self/exe").replace_filename("gradc-compiler");
  execv(program.c_str(), cli::OwnCommandLine().pointers.data());
  cli::refuse("this needs the compiler, and '", program.string(),
              "' cannot be run: ", std::generic_category().message(errno));
}

} // namespace

void cli::requireCompiler() { handOver(); }

CompileReport compile(const std::filesystem::path &, const std::filesystem::path &,
                      const CompileOptions &) {
  handOver();
}

void emit(const std::filesystem::path &, const CompileOptions &, Stage, std::ostream &) {
  handOver();
}

CheckReport check(const std::filesystem::path &, const CompileOptions &, const CheckOptions &) {
  handOver();
}

std::string inspectModel(const std::filesystem::path &, const ImportOptions &) { handOver(); }

} // namespace gradc
