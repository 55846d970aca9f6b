// Decodes and checks the tensors of an ONNX file.
#pragma once

#include "compiler/import/read/Model.h"

#include <llvm/Support/MemoryBuffer.h>

#include <map>

namespace onnx {
class SparseTensorProto;
class TensorProto;
} // namespace onnx

namespace gradc::importer {

SharedBytes bytesOf(std::shared_ptr<const llvm::MemoryBuffer> buffer);
/// Lets mapped pages stop counting as resident. They stay readable.
void releasePages(const SharedBytes &bytes);
/// Maps a regular file, and throws for anything else.
SharedBytes mapFile(const std::filesystem::path &path);

class TensorReader {
public:
  /// `parsed` owns the tensors. Without the path of the model, external data is refused.
  TensorReader(std::shared_ptr<const void> parsed,
               const std::optional<std::filesystem::path> &model);

  StoredTensor read(const onnx::TensorProto &proto);
  StoredTensor read(const onnx::SparseTensorProto &proto);

  /// The raw data that the parser left in the model's file.
  std::map<const onnx::TensorProto *, SharedBytes> leftInFile;
  /// The external data that has been read.
  std::vector<std::filesystem::path> externalPaths;

private:
  SharedBytes externalBytes(const onnx::TensorProto &proto, uint64_t size);
  const SharedBytes &externalFile(const std::string &location);

  std::shared_ptr<const void> parsed;
  std::optional<std::filesystem::path> folder;
  /// Where the model really is. A download cache links it and its data into another folder.
  std::filesystem::path realFolder;
  std::map<std::string, SharedBytes> files;
  int64_t densifiedBytes = 0;
};

} // namespace gradc::importer
