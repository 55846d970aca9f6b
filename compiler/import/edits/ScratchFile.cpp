#include "compiler/import/edits/ScratchFile.h"

#include "compiler/import/read/TensorReader.h"

#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Path.h>

namespace gradc::importer {
namespace {

void require(std::error_code error) {
  if (!error)
    return;
  llvm::SmallString<128> folder;
  llvm::sys::path::system_temp_directory(/*erasedOnReboot=*/true, folder);
  throw Error("cannot keep new weights in the temporary folder " + quote(folder) + ": " +
              error.message() + "; set TMPDIR to a folder with room for them");
}

} // namespace

ScratchFile::ScratchFile() {
  llvm::SmallString<128> path;
  require(llvm::sys::fs::createTemporaryFile("gradc", "", descriptor, path));
  out = std::make_unique<llvm::raw_fd_ostream>(descriptor, /*shouldClose=*/true,
                                               /*unbuffered=*/true);
  require(llvm::sys::fs::remove(path));
}

void ScratchFile::append(llvm::ArrayRef<std::byte> bytes) {
  out->write(reinterpret_cast<const char *>(bytes.data()), bytes.size());
  std::error_code error = out->error();
  out->clear_error();
  require(error);
}

SharedBytes ScratchFile::map() {
  auto buffer =
      llvm::MemoryBuffer::getOpenFile(descriptor, "", size(), /*RequiresNullTerminator=*/false);
  require(buffer.getError());
  return bytesOf(std::move(*buffer));
}

} // namespace gradc::importer
