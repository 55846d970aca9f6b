// How a contraction is cut into blocks and register tiles. Nothing here writes code.
#pragma once

#include "codegen/KernelPasses.h"
#include "codegen/cpu/Target.h"

namespace gradc::codegen::cpu {

/// How an operand's elements become factors.
struct Encoding {
  mlir::Type stored;
  /// To bfloat16.
  bool rounded = false;

  bool isBfloat16() const { return rounded || stored.isBF16(); }
  std::string name() const { return llvm::formatv("{0}{1}", stored, rounded ? ".rounded" : ""); }
};

struct Factor : Access {
  Encoding encoding;
};

/// Every contraction is taken as C[m, n] = sum over k of A[m, k] * B[k, n], for each batch point.
/// `m` and `k` may each stand for several loops, which is all that a convolution needs.
///
/// A tile is `rows` by `vectors` registers. It broadcasts from A, and loads vectors from a packed
/// panel of B. A block of panels stays in the core's cache while all the rows pass by it.
struct Tiling {
  /// Nothing where the operands turn out to offer no reuse, as in a product of a view with itself.
  static std::optional<Tiling> choose(ShapeRef loops, int64_t parallel,
                                      llvm::ArrayRef<KernelPass> passes, const Target &target);

  Factor a, b;
  Axes batch, m, k;
  int64_t n = 0;

  mlir::Type element;
  int64_t lanes = 0;
  int64_t rows = 0;
  int64_t vectors = 0;
  /// The terms in a step of k. Two of bfloat16 share the place of one `element`, and each run along
  /// the last loop of k is filled up to whole steps with a zero.
  int64_t terms = 1;

  /// A tile is four matrix registers. They take `lanes` steps at once, from rows of A that are
  /// packed side by side.
  bool inMatrices = false;

  /// The tiles that pass by a block's panels together, and then share one run of the epilogue.
  int64_t groupTiles = 0;
  int64_t epilogueWidth = 0;
  /// Where A is packed, a strip has this many of its rows: those of one tile, or of the whole
  /// group.
  int64_t stripWidth = 0;

  /// The most steps of k, panels and groups in one block.
  int64_t depth = 0;
  int64_t blockPanels = 0;
  /// Zero for no limit, which is so where one block covers k and no partial sums are kept.
  int64_t blockGroups = 0;

  /// A runs along m, so a tile alone would use only a few bytes of each cache line.
  bool packsA = false;
  /// A is read in place, but the steps of k are not side by side in it.
  bool listsSteps = false;
  /// B runs along k, so packing transposes it in registers.
  bool transposesB = false;
  /// Workers take rows rather than panels, even though each then packs the same panels.
  bool sharesRows = false;
  /// Some operand is too large to be in the core's cache already.
  bool fetchesAhead = false;

  /// The extents of the loops, with those of k in steps.
  Shape stepsOf(ShapeRef loops) const;
  int64_t groupRows() const { return groupTiles * rows; }
  int64_t panelWidth() const { return vectors * lanes; }
  int64_t blockWidth() const { return blockPanels * panelWidth(); }
  /// One more step keeps neighbours out of each other's cache sets.
  int64_t stripElements() const { return (depth + 1) * stripWidth; }
  /// From one row of A to the next, as matrices are loaded. Rows are filled up with zeros.
  int64_t rowPitch() const { return ((depth + lanes - 1) / lanes + 1 | 1) * lanes; }
  /// From the start of one packed tile to that of the next.
  int64_t tileStride() const { return stripWidth == rows ? stripElements() : rows; }
  /// Transposing writes whole squares, so a panel has room for one more.
  int64_t panelElements() const { return (depth + lanes + 1) * panelWidth(); }
};

bool isWorthFetching(const Access &access, ShapeRef loops);

} // namespace gradc::codegen::cpu
