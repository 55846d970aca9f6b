// The routine that does a contraction's arithmetic in Intel's matrix registers. Each of the eight
// holds 16 rows of 64 bytes: four have the sums, two the rows of A, and two the columns of B.
#include "codegen/cpu/Routines.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace gradc::codegen::cpu {
namespace {

constexpr int64_t side = 16, firstOfA = 4, firstOfB = 6;
/// A turn of four products takes about as long as this many entries of the wish list to arrive.
constexpr int64_t wishesPerTurn = 3;

void instruction(Code &code, StringRef name, ArrayRef<int64_t> registers,
                 ValueRange operands = {}) {
  Values all;
  for (int64_t number : registers)
    all.push_back(code.make<arith::ConstantOp>(code.getI8IntegerAttr(static_cast<int8_t>(number))));
  llvm::append_range(all, operands);
  LLVM::CallIntrinsicOp::create(code, code.getStringAttr("llvm.x86." + name), all);
}

class MatrixRoutine {
public:
  MatrixRoutine(Code &code, const Tiling &tiling)
      : code(code), tiling(tiling), a(pointer()), b(pointer()), sums(pointer()),
        wishList(pointer()), adds(code.argument(arguments++)), tiles(number()), panels(number()),
        steps(number()), rowPitch(number()), panelElements(number()), sumsWidth(number()) {}

  void emit() {
    if (tiling.fetchesAhead)
      wishes.emplace(code, wishList, tiles * panels * ceilDiv(steps, side) * wishesPerTurn);
    code.loop(0, panels, 1, code(0), [&](Int panel, ValueRange outer) {
      return code.loop(0, tiles, 1, outer, [&](Int tile, ValueRange place) {
        return emitTile(tile * tiling.rows, panel, place[0]);
      });
    });
  }

private:
  Value pointer() { return code.argument(arguments++); }
  Int number() { return code.integer(code.argument(arguments++)); }

  void move(StringRef name, int64_t matrix, Value start, Int offset, Int pitch) {
    instruction(code, name, matrix,
                {code.advance(start, offset, tiling.element),
                 code(pitch * graph::byteWidth(tiling.element))});
  }

  /// Returns the next place in the wish list.
  Values emitTile(Int row, Int panel, Value place) {
    int64_t width = tiling.panelWidth();
    auto moveSums = [&](StringRef name) {
      for (int64_t i = 0; i < firstOfA; ++i)
        move(name, i, sums, (row + i / 2 * side) * sumsWidth + panel * width + i % 2 * side,
             sumsWidth);
    };
    code.when(
        adds, [&] { moveSums("tileloadd64"); },
        [&] {
          for (int64_t i = 0; i < firstOfA; ++i)
            instruction(code, "tilezero", i);
        });
    Values next = code.loop(0, steps, side, place, [&](Int step, ValueRange carried) {
      for (int64_t i = 0; i < 2; ++i) {
        move("tileloadd64", firstOfA + i, a, (row + i * side) * rowPitch + step, rowPitch);
        for (int64_t j = 0; j < 2; ++j) {
          // This form of the load leaves the rows of A in the nearest cache.
          if (i == 0)
            move("tileloaddt164", firstOfB + j, b, panel * panelElements + step * width + j * side,
                 width);
          instruction(code, "tdpbf16ps", {2 * i + j, firstOfA + i, firstOfB + j});
        }
      }
      Values later(carried);
      for (int64_t i = 0; wishes && i < wishesPerTurn; ++i)
        later[0] = wishes->grant(later[0]);
      return later;
    });
    moveSums("tilestored64");
    return next;
  }

  Code &code;
  const Tiling &tiling;
  unsigned arguments = 0;
  Value a, b, sums, wishList, adds;
  Int tiles, panels, steps, rowPitch, panelElements, sumsWidth;
  std::optional<WishPace> wishes;
};

} // namespace

void Routines::withMatrices(function_ref<void()> body) {
  if (!tiling.inMatrices)
    return body();
  // The palette, then the bytes in a row of each register, and then the rows of each.
  constexpr int64_t fourWidths = 0x0040'0040'0040'0040, eightHeights = 0x1010'1010'1010'1010;
  constexpr int64_t layout[] = {1, 0, fourWidths, fourWidths, 0, 0, eightHeights, 0};
  Value words = caller.stackWords(std::size(layout));
  for (int64_t i = 0; int64_t word : layout)
    caller.store(caller(word), caller.word(words, i++));
  instruction(caller, "ldtilecfg", {}, words);
  body();
  instruction(caller, "tilerelease", {});
}

void Routines::multiplyMatrices(const TileGroup &group) {
  emitter.callRoutine(caller, tiling.fetchesAhead ? "matrices.fetching" : "matrices",
                      {group.a, group.b, group.sums, wishList, group.adds, caller(group.tiles),
                       caller(group.panels), caller(group.terms / tiling.terms),
                       caller(tiling.rowPitch()), caller(tiling.panelElements()),
                       caller(tiling.blockWidth())},
                      [&](Code &code) { MatrixRoutine(code, tiling).emit(); });
}

} // namespace gradc::codegen::cpu
