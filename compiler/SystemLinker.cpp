#include "compiler/Linker.h"
#include "dialects/Error.h"

#include <llvm/Support/Program.h>

namespace gradc {

Linker findLinker() {
  if (auto bundled = llvm::sys::findProgramByName("ld.lld", {GRADC_LLVM_TOOLS}))
    return {*bundled, *bundled};
  for (const char *name : {"ld.lld", "ld"})
    if (auto found = llvm::sys::findProgramByName(name))
      return {*found, *found};
  throw Error("no linker was found to make the shared library; install lld or binutils");
}

} // namespace gradc
