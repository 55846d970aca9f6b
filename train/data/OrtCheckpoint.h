#pragma once

#include "support/Properties.h"
#include "train/data/Blob.h"

namespace gradc::data {

/// A checkpoint of ONNX Runtime's training API. Its tensors are views of the mapped files.
struct OrtCheckpoint {
  struct Optimizer {
    int64_t step = 0;
    double learningRate = 0;
    std::vector<rt::FileTensor> moments; ///< Under the names that our checkpoints give them.
  };

  static bool matches(const Blob &file);
  /// One of over 1.8 GB keeps its tensors in `path` + ".data".
  OrtCheckpoint(const Blob &file, const std::string &path);

  std::vector<rt::FileTensor> trainable;
  std::vector<rt::FileTensor> frozen;
  std::optional<Optimizer> optimizer;
  rt::Properties properties;
  Blob file;
  Blob externalData;
};

} // namespace gradc::data
