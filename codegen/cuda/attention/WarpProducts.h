// Matrix products by one warp, from shared memory into registers.
#pragma once

#include "codegen/cuda/ThreadCode.h"

namespace gradc::codegen::cuda {

/// The rows that one matrix instruction computes.
constexpr int64_t tileRows = 16;

/// A lane's share of a float32 matrix, in the layout of the matrix instructions' results: of each
/// eight rows it has one, and of each eight columns two neighbours.
struct Fragment {
  mlir::Value &at(int64_t row, int64_t column) { return values[(row * columns) + column]; }
  mlir::Value at(int64_t row, int64_t column) const { return values[(row * columns) + column]; }

  /// These count the lane's own.
  int64_t rows, columns;
  Values values;
};

/// Rows of a matrix in shared memory.
struct SharedRows {
  /// The spare 16 bytes put the same column of eight rows in different banks.
  static int64_t pitchOf(int64_t width, mlir::Type element) {
    return (width * graph::byteWidth(element)) + 16;
  }

  mlir::Value start;
  int64_t width, pitch;
  /// If not empty, the operands that the matrix instructions take of it.
  Values held;
};

/// bfloat16 goes through the tensor cores. So does float32 where the device has TF32, as three
/// products of its leading and trailing bits, which together keep about 22 of the 24.
class WarpProducts {
public:
  /// The results have `rows` rows.
  WarpProducts(ThreadCode &code, mlir::Type element, int64_t rows);

  Fragment zeros(int64_t columns) const;
  /// Where a lane's row and column lie in the whole.
  Int rowOf(int64_t row) const { return lane / 4 + 8 * row; }
  Int columnOf(int64_t column) const { return lane % 4 * 2 + ((8 * (column / 2)) + (column % 2)); }

  /// Keeps the first operand of timesTransposed in registers.
  void hold(SharedRows &own) const;
  /// own · otherᵀ, for `count` rows of the other.
  Fragment timesTransposed(const SharedRows &own, const SharedRows &other, int64_t count) const;
  /// sum += factors · other, for the columns of the other from `firstColumn` on.
  void addProduct(Fragment &sum, const Fragment &factors, const SharedRows &other,
                  Int firstColumn) const;
  /// Combines the values of the lanes that share a row, and leaves the result with each.
  mlir::Value acrossRow(mlir::Value value,
                        llvm::function_ref<mlir::Value(mlir::Value, mlir::Value)> combine) const;

private:
  /// A matrix instruction's operand. For float32 it has the leading bits and then the rest.
  using Operand = llvm::SmallVector<Values, 2>;

  bool usesTensorCores() const { return code.facts.capability >= ampere; }
  /// Four matrices of eight rows of 16 bytes.
  Values loadMatrices(const SharedRows &from, Int row, Int byte, int64_t offset,
                      bool transposed = false) const;
  Values loadOwn(const SharedRows &own, int64_t tile, int64_t slice) const;
  Operand operandOf(mlir::ValueRange words) const;
  Operand factorsOf(const Fragment &factors, int64_t tile, int64_t slice) const;
  void multiply(Fragment &sum, int64_t tile, int64_t columnTile, const Operand &a,
                const Operand &b) const;
  /// `count` floats from a row of shared memory.
  Values loadFloats(const SharedRows &from, Int row, Int column, int64_t count) const;
  Fragment timesTransposedByLanes(const SharedRows &own, const SharedRows &other,
                                  int64_t count) const;
  void addProductByLanes(Fragment &sum, const Fragment &factors, const SharedRows &other,
                         Int firstColumn) const;

  ThreadCode &code;
  mlir::Type element;
  int64_t tiles;
  /// The terms that one instruction sums, which take 32 bytes.
  int64_t depth;
  Int lane;
};

} // namespace gradc::codegen::cuda
