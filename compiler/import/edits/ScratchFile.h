// Room on disk for tensors that an edit computes, so that they need none in memory.
#pragma once

#include "compiler/import/Importer.h"

#include <llvm/Support/raw_ostream.h>

namespace gradc::importer {

/// A file without a name in the temporary folder, so nothing is left if the compiler is killed.
class ScratchFile {
public:
  ScratchFile();

  size_t size() const { return out->tell(); }
  void append(llvm::ArrayRef<std::byte> bytes);
  /// All that was appended. It outlives this object.
  SharedBytes map();

private:
  int descriptor = -1;
  std::unique_ptr<llvm::raw_fd_ostream> out;
};

} // namespace gradc::importer
