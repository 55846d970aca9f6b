// What the launches of attention have in common, as one thread sees it.
#pragma once

#include "codegen/Vectorizer.h"
#include "codegen/cuda/attention/Tiling.h"
#include "codegen/cuda/attention/WarpProducts.h"

namespace gradc::codegen::cuda {

/// Formulas over float32 scalars.
struct Reals {
  mlir::Value operator()(double number) const;
  mlir::Value add(mlir::Value a, mlir::Value b) const;
  mlir::Value subtract(mlir::Value a, mlir::Value b) const;
  mlir::Value times(mlir::Value a, mlir::Value b) const;
  mlir::Value multiplyAdd(mlir::Value a, mlir::Value b, mlir::Value c) const;
  /// The other one, if one is NaN.
  mlir::Value larger(mlir::Value a, mlir::Value b) const;
  mlir::Value powerOfTwo(mlir::Value exponent) const;
  mlir::Value less(mlir::Value a, mlir::Value b) const;
  mlir::Value select(mlir::Value condition, mlir::Value a, mlir::Value b) const;

  ThreadCode &code;
};

/// The bias, allowed and fill of one score.
struct MaskValues {
  MaskValues(Code &code, const KernelPass &pass, const Ints &indices, Bindings &bindings);

  mlir::Value bias, allowed, fill;
};

class AttentionBlock {
public:
  AttentionBlock(const AttentionTiling &tiling, ThreadCode &code, Bindings &bindings, Int block);

  /// Some rows that stream past.
  struct Step {
    Int queryHead, first;
    llvm::SmallVector<SharedRows, 2> rows;
    /// In the launch for the keys, those of each query.
    mlir::Value rowTerms;
    /// Whether the mask and the end of the rows leave all scores as they are. Null if they always
    /// do.
    mlir::Value plain;
  };

  /// Runs `visit` on each step in which this warp has work, and carries its results to the next.
  Values stream(mlir::ValueRange initial,
                llvm::function_ref<Values(const Step &, mlir::ValueRange)> visit);
  /// Calls `write` for a plain step and for a masked one, and picks at run time.
  Values withMask(const Step &step, llvm::function_ref<Values(bool masked)> write);

  /// The indices of a lane's score, moved into range.
  Ints scoreAt(const Step &step, int64_t row, int64_t column) const;
  mlir::Value isStreamed(const Step &step, int64_t column) const;
  mlir::Value isOwn(int64_t row) const;
  /// The score of a product, and whether it is allowed. Past the end it is minus infinity.
  std::pair<mlir::Value, mlir::Value> masked(const Step &step, int64_t row, int64_t column,
                                             mlir::Value product);
  mlir::Value keep(const Step &step, int64_t row, int64_t column);

  mlir::Value at(mlir::Value memref, llvm::ArrayRef<Int> indices) const;
  /// Of one of a lane's own rows, moved into range.
  mlir::Value ownAt(mlir::Value memref, int64_t row, Int column) const;
  /// The sums of this block's share of the columns of a result, and where that starts.
  Fragment zerosFor(mlir::Value memref) const;
  Int firstColumnOf(mlir::Value memref) const;
  mlir::Value hasFirstColumns() const { return code.equal(columnPart, 0); }
  void store(const Fragment &values, mlir::Value memref);
  /// Stores a few floats for one of the lane's rows, which the lanes that share it agree on.
  void storeForRow(mlir::ValueRange values, mlir::Value memref, int64_t row);

  const AttentionTiling &tiling;
  plan::AttentionPartOp op;
  ThreadCode &code;
  const Reals real;
  const WarpProducts products;
  const double scale;
  /// Whether an exponent may be one multiply-add, at some cost in its last bits.
  const bool fusesScale;
  /// This warp's rows of each tensor, from the start of `stream` on.
  llvm::SmallVector<SharedRows, 2> own;

private:
  bool ofKeys() const { return tiling.part == plan::AttentionPart::Keys; }
  bool skips() const;
  int64_t columnsOf(mlir::Value memref) const;
  Int ownIndex(int64_t row) const;
  /// Only where it lies, without the state of its mask.
  Step stepAt(Int number, Int buffer) const;
  Int stateOf(const Step &step, Int ownRow) const;
  /// The first step from `number` on that is not hidden from the whole block.
  Int nextVisible(Int number) const;
  void copyRows(mlir::Value to, int64_t pitch, mlir::Value memref, Int head, Int first,
                int64_t count) const;
  void startCopies(Int number, Int buffer) const;

  Bindings &bindings;
  Int sample, head, blockFirst, warpFirst, columnPart;
  Int stepsPerHead, stepCount;
  mlir::Value shared;
};

} // namespace gradc::codegen::cuda
