// The inner loops of contractions. Each is compiled once and called by all kernels that fit it,
// which also keeps the tile's registers free of whatever an epilogue needs.
#pragma once

#include "codegen/cpu/Dequantizer.h"
#include "codegen/cpu/Kernel.h"
#include "codegen/cpu/Tiling.h"

namespace gradc::codegen::cpu {

/// Rows of elements in memory, with strides in elements.
struct Rectangle {
  mlir::Value start;
  Encoding encoding;
  Int terms, columns;
  Dim termStride, columnStride;
  /// Of a quantised matrix, in place of `start`.
  std::optional<Dequantizer> quantized;
};

/// Where a rectangle is packed to, as [panel][step][width].
struct Panels {
  mlir::Value start;
  int64_t width, elements;
};

/// Some rows of tiles by some panels, over one block of k.
struct TileGroup {
  /// A packed strip, or else what the offsets of the rows and steps count from.
  mlir::Value a;
  mlir::Value rowOffsets, stepOffsets;
  mlir::Value b;
  /// Row-major, and as wide as a block.
  mlir::Value sums;
  Int tiles, panels, terms;
  /// Whether to add to the sums.
  mlir::Value adds;
};

/// A list of what will be needed soon. The tiles work it off at an even pace, so that memory and
/// arithmetic are busy together. It starts with its length.
constexpr int64_t wishListWords = 2048;
/// Entries are written this many at a time, and so up to this many past the end.
constexpr int64_t wishesAtOnce = 8;

/// Works off a wish list in a number of turns.
class WishPace {
public:
  WishPace(Code &code, mlir::Value list, Int turns);
  /// Fetches the entry at `place`, which starts from 0, and returns the next place.
  mlir::Value grant(mlir::Value place) const;

private:
  Code &code;
  mlir::Value list;
  Int pace;
};

class Routines {
public:
  Routines(KernelEmitter &emitter, Code &caller, const Tiling &tiling, mlir::Value wishList)
      : emitter(emitter), caller(caller), tiling(tiling), wishList(wishList) {}

  /// Converts to the type of the sums, or to pairs. Columns past the end hold values that are never
  /// used.
  void pack(const Rectangle &source, const Panels &target, bool transposes);

  /// For matrix registers: each column of the rectangle becomes a row of pairs. Zeros may follow.
  void packRows(const Rectangle &source, mlir::Value target, int64_t pitch);
  /// The same for a strip that `pack` wrote.
  void transposeStrip(mlir::Value strip, Int steps, mlir::Value target, int64_t pitch);

  void clearWishes();
  /// Does nothing unless one of the rectangle's axes is contiguous.
  void wish(const Rectangle &source);

  /// Matrix registers are set up before the first call of `multiply`, and given up after the last.
  void withMatrices(llvm::function_ref<void()> body);
  void multiply(const TileGroup &group);

private:
  void multiplyMatrices(const TileGroup &group);
  void pack(const Rectangle &source, const Panels &target, bool transposes, int64_t terms);

  KernelEmitter &emitter;
  Code &caller;
  const Tiling &tiling;
  mlir::Value wishList;
};

/// Loads in the type of the sums.
mlir::Value loadAs(Code &code, mlir::Type type, mlir::Value pointer, const Encoding &encoding,
                   const Lanes &lanes = {}, Int stride = 1);

/// Each entry of the wish list stands for this much memory.
constexpr int64_t wishBytes = 128;

} // namespace gradc::codegen::cpu
