// Rounds matrices to blocks of small integers with one scale each, as MatMulNBits reads them.
#pragma once

#include "compiler/import/read/Model.h"

namespace gradc::importer {

constexpr int64_t blockSize = 32;

/// A matrix as its blocks see it: they run along its rows.
struct RowsOf {
  int64_t count() const { return matrix->data.shape[isTransposed ? 1 : 0]; }
  int64_t length() const { return matrix->data.shape[isTransposed ? 0 : 1]; }
  int64_t blocks() const { return (length() + blockSize - 1) / blockSize; }

  /// Of float32, float16 or bfloat16.
  const ValueRecord *matrix;
  bool isTransposed;
};

/// A weight is `(code - 2^(bits - 1)) * scale`.
struct Blocks {
  /// uint8 [rows, blocks, bytes of a block]. A row's last block is filled up with zeros.
  StoredTensor codes;
  /// float32 [rows, blocks]
  StoredTensor scales;
};

/// The results are mapped from scratch files, and only a few rows are in memory at a time. It
/// refuses a weight that is not finite.
std::vector<Blocks> roundToBlocks(llvm::ArrayRef<RowsOf> matrices, int64_t bits);

} // namespace gradc::importer
