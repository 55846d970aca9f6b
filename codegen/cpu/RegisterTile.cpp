// The routine that does a contraction's arithmetic.
#include "codegen/cpu/Routines.h"

#include <gradc/abi.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>

using namespace mlir;

namespace gradc::codegen::cpu {
namespace {

constexpr int64_t unrolledSteps = 4;
/// An entry of the wish list takes about as long to arrive as this many multiply-adds.
constexpr int64_t productsPerWish = 48;

class TileRoutine {
public:
  TileRoutine(Code &code, const Tiling &tiling)
      : code(code), tiling(tiling), a(pointer()), rowOffsets(pointer()), stepOffsets(pointer()),
        b(pointer()), sums(pointer()), wishList(pointer()), adds(code.argument(arguments++)),
        tiles(number()), panels(number()), terms(number()), steps(terms / tiling.terms),
        tileStride(number()), panelElements(number()), sumsWidth(number()) {}

  void emit() {
    int64_t products = unrolledSteps * tiling.rows * tiling.vectors;
    wishesPerRound = tiling.fetchesAhead ? std::max<int64_t>(products / productsPerWish, 1) : 0;
    if (wishesPerRound > 0)
      wishes.emplace(code, wishList, tiles * panels * (steps / unrolledSteps) * wishesPerRound);
    code.loop(0, panels, 1, code(0), [&](Int panel, ValueRange outer) {
      return code.loop(0, tiles, 1, outer, [&](Int tile, ValueRange place) {
        return Values{emitTile(tile, panel, place[0])};
      });
    });
  }

private:
  Value pointer() { return code.argument(arguments++); }
  Int number() { return code.integer(code.argument(arguments++)); }
  Int entry(Value table, Int i) {
    return code.integer(code.load(code.word(table, i), code.getI64Type()));
  }
  Type typeOfA() const { return tiling.packsA ? tiling.element : tiling.a.encoding.stored; }

  Int offsetOf(Int step) {
    if (tiling.packsA)
      return step * tiling.stripWidth;
    return tiling.listsSteps ? entry(stepOffsets, step) : step * tiling.terms;
  }

  Value loadA(Value pointer, bool isWhole) {
    // Half a pair has a zero beside it, whatever follows it in memory.
    if (!isWhole)
      return code.make<arith::BitcastOp>(
          tiling.element, code.make<arith::ExtUIOp>(Type(code.getI32Type()),
                                                    code.load(pointer, code.getI16Type())));
    return tiling.packsA || tiling.terms == 2
               ? code.load(pointer, tiling.element)
               : loadAs(code, tiling.element, pointer, tiling.a.encoding);
  }

  Value multiplyAdd(Value x, Value y, Value total) {
    if (tiling.terms == 1)
      return code.make<vector::FMAOp>(x, y, total);
    Type pairs = VectorType::get(2 * tiling.lanes, code.getBF16Type());
    return LLVM::CallIntrinsicOp::create(code, total.getType(),
                                         code.getStringAttr("llvm.x86.avx512bf16.dpbf16ps.512"),
                                         ValueRange{total, code.make<LLVM::BitcastOp>(pairs, x),
                                                    code.make<LLVM::BitcastOp>(pairs, y)})
        .getResult(0);
  }

  void addStep(Values &totals, ValueRange rows, Value panel, Int step, bool isWhole = true) {
    Values vectors;
    for (int64_t i = 0; i < tiling.vectors; ++i)
      vectors.push_back(
          code.load(code.advance(panel, (step * tiling.vectors + i) * tiling.lanes, tiling.element),
                    tiling.element, {tiling.lanes}));
    Int offset = offsetOf(step);
    Value *total = totals.begin();
    for (Value row : rows) {
      Value factor =
          code.spread(loadA(code.advance(row, offset, typeOfA()), isWhole), tiling.lanes);
      for (Value vector : vectors) {
        *total = multiplyAdd(factor, vector, *total);
        ++total;
      }
    }
  }

  /// Returns the next place in the wish list.
  Value emitTile(Int tile, Int panel, Value place) {
    Values rows;
    for (int64_t i = 0; i < tiling.rows; ++i)
      rows.push_back(code.advance(
          a, tiling.packsA ? tile * tileStride + i : entry(rowOffsets, tile * tiling.rows + i),
          typeOfA()));
    Value packed = code.advance(b, panel * panelElements, tiling.element);
    Value corner = code.advance(sums, tile * tiling.rows * sumsWidth + panel * tiling.panelWidth(),
                                tiling.element);
    code.when(adds, [&] { fetchSums(corner); });

    Values totals(tiling.rows * tiling.vectors,
                  code.make<arith::ConstantOp>(
                      code.getZeroAttr(VectorType::get(tiling.lanes, tiling.element))));
    totals.push_back(place);
    Int whole = steps - steps % unrolledSteps;
    totals = code.loop(0, whole, unrolledSteps, totals, [&](Int step, ValueRange carried) {
      Values next(carried);
      for (int64_t i = 0; i < unrolledSteps; ++i) {
        if (i * wishesPerRound % unrolledSteps < wishesPerRound)
          next.back() = wishes->grant(next.back());
        addStep(next, rows, packed, step + i);
      }
      return next;
    });
    place = totals.pop_back_val();
    totals = code.loop(whole, steps, 1, totals, [&](Int step, ValueRange carried) {
      Values next(carried);
      addStep(next, rows, packed, step);
      return next;
    });
    if (tiling.terms == 2 && !tiling.packsA && !tiling.listsSteps)
      totals = code.changeWhen(code.less(steps * 2, terms), totals, [&] {
        Values next = totals;
        addStep(next, rows, packed, steps, /*isWhole=*/false);
        return next;
      });
    store(totals, corner);
    return place;
  }

  /// Partial sums have left the core's cache since the block before.
  void fetchSums(Value corner) {
    int64_t bytes = tiling.panelWidth() * graph::byteWidth(tiling.element);
    for (int64_t row = 0; row < tiling.rows; ++row)
      for (int64_t offset = 0; offset < bytes; offset += GRADC_ABI_ALIGNMENT)
        code.prefetch(
            code.advanceBytes(code.advance(corner, sumsWidth * row, tiling.element), offset));
  }

  void store(ValueRange totals, Value corner) {
    auto at = [&](size_t i) {
      auto number = static_cast<int64_t>(i);
      return code.advance(
          corner, sumsWidth * (number / tiling.vectors) + number % tiling.vectors * tiling.lanes,
          tiling.element);
    };
    Values results = code.changeWhen(adds, totals, [&] {
      Values next;
      for (auto [i, total] : llvm::enumerate(totals))
        next.push_back(
            code.make<arith::AddFOp>(total, code.load(at(i), tiling.element, {tiling.lanes})));
      return next;
    });
    for (auto [i, result] : llvm::enumerate(results))
      code.store(result, at(i), {tiling.lanes});
  }

  Code &code;
  const Tiling &tiling;
  unsigned arguments = 0;
  Value a, rowOffsets, stepOffsets, b, sums, wishList, adds;
  Int tiles, panels, terms, steps, tileStride, panelElements, sumsWidth;
  int64_t wishesPerRound = 0;
  std::optional<WishPace> wishes;
};

} // namespace

void Routines::multiply(const TileGroup &group) {
  if (tiling.inMatrices)
    return multiplyMatrices(group);
  std::string name =
      llvm::formatv("tile.{0}.{1}x{2}x{3}x{4}.{5}{6}",
                    tiling.packsA ? Encoding{tiling.element}.name() : tiling.a.encoding.name(),
                    tiling.terms, tiling.rows, tiling.vectors, tiling.lanes,
                    tiling.packsA       ? "packed" + std::to_string(tiling.stripWidth)
                    : tiling.listsSteps ? "listed"
                                        : "direct",
                    tiling.fetchesAhead ? ".fetching" : "");
  emitter.callRoutine(caller, name,
                      {group.a, group.rowOffsets, group.stepOffsets, group.b, group.sums, wishList,
                       group.adds, caller(group.tiles), caller(group.panels), caller(group.terms),
                       caller(tiling.tileStride()), caller(tiling.panelElements()),
                       caller(tiling.blockWidth())},
                      [&](Code &code) { TileRoutine(code, tiling).emit(); });
}

} // namespace gradc::codegen::cpu
