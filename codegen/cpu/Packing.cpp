// The routines that bring operands to the tiles.
#include "codegen/cpu/Routines.h"

#include <gradc/abi.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>

using namespace mlir;

namespace gradc::codegen::cpu {
namespace {

/// The place in the wish list has a fraction, so that a short list lasts to the end.
constexpr int64_t wholeWish = 1 << 16;

/// Transposes a square of vectors by swapping ever larger blocks across the diagonal.
Values transpose(Code &code, Values rows) {
  int64_t side = std::ssize(rows);
  for (int64_t block = side / 2; block >= 1; block /= 2) {
    Values next;
    for (int64_t i = 0; i < side; ++i) {
      Axes mask;
      for (int64_t lane = 0; lane < side; ++lane)
        mask.push_back(((lane & block) != 0 ? side : 0) + (lane & ~block) + (i & block));
      next.push_back(
          code.make<vector::ShuffleOp>(rows[i & ~block], rows[i | block], AxesRef(mask)));
    }
    rows = next;
  }
  return rows;
}

/// From the type that is stored to that of the sums.
Value decode(Code &code, Value value, Type type, const Encoding &encoding, int64_t width) {
  if (encoding.rounded)
    value = code.make<arith::TruncFOp>(withElement(value.getType(), code.getBF16Type()), value);
  if (value.getType() != withElement(value.getType(), type))
    value = code.make<arith::ExtFOp>(withElement(value.getType(), type), value);
  return code.spread(value, width);
}

/// The body of a packing routine.
struct Packer {
  enum class Along : uint8_t { Terms, Columns };

  Value load(Int term, Int column, const Lanes &lanes, Along along) const {
    if (!quantized)
      return code.load(
          code.advance(source, term * termStride + column * columnStride, encoding.stored),
          encoding.stored, lanes, along == Along::Terms ? 1 : columnStride);
    Value value = along == Along::Terms ? quantized->load(code, column, term, lanes.width)
                                        : quantized->load(code, term, column, lanes.width);
    if (lanes.mask)
      value = code.make<arith::SelectOp>(
          lanes.mask, value, code.make<arith::ConstantOp>(code.getZeroAttr(value.getType())));
    return encoding.stored.isF32()
               ? value
               : code.make<arith::TruncFOp>(withElement(value.getType(), encoding.stored), value);
  }
  Value loadFactors(Int term, Int column, const Lanes &lanes, Along along) const {
    return decode(code, load(term, column, lanes, along), element, encoding, lanes.width);
  }
  Value at(Int panel, Int offset) const {
    return code.advance(target, panel * panelElements + offset, element);
  }

  /// The bits of bfloat16.
  Value loadHalves(Int term, Int column, const Lanes &lanes, Along along) const {
    Value value = code.spread(load(term, column, lanes, along), lanes.width);
    // Unlike arith's, this conversion becomes one instruction.
    if (encoding.rounded)
      value = code.make<LLVM::FPTruncOp>(withElement(value.getType(), code.getBF16Type()), value);
    return code.make<LLVM::BitcastOp>(Type(VectorType::get(lanes.width, code.getI16Type())), value);
  }
  Value asPairs(Value halves) const {
    int64_t count = cast<VectorType>(halves.getType()).getNumElements() / 2;
    return code.make<LLVM::BitcastOp>(count == 1 ? element : Type(VectorType::get(count, element)),
                                      halves);
  }

  /// One step of some columns, which may lack its second term.
  Value loadStep(Int step, Int column, const Lanes &lanes, bool isWhole) const {
    if (stepTerms == 1)
      return loadFactors(step, column, lanes, Along::Columns);
    Value first = loadHalves(step * 2, column, lanes, Along::Columns);
    Value second = isWhole ? loadHalves(step * 2 + 1, column, lanes, Along::Columns)
                           : code.make<arith::ConstantOp>(code.getZeroAttr(first.getType()));
    Axes interleaved;
    for (int64_t lane = 0; lane < lanes.width; ++lane)
      interleaved.append({lane, lanes.width + lane});
    return asPairs(code.make<vector::ShuffleOp>(first, second, AxesRef(interleaved)));
  }

  /// Consecutive steps of one column. The lanes count terms.
  Value loadSteps(Int step, Int column, const Lanes &lanes) const {
    return stepTerms == 1 ? loadFactors(step, column, lanes, Along::Terms)
                          : asPairs(loadHalves(step * 2, column, lanes, Along::Terms));
  }

  void copySteps(Int begin, Int end, bool areWhole) const {
    Int whole = columns / width;
    auto copyRow = [&](Int step, Int panel, const Lanes &lanes) {
      code.store(loadStep(step, panel * width, lanes, areWhole), at(panel, step * width), {width});
    };
    code.loop(begin, end, 1, [&](Int step) {
      code.loop(0, whole, 1, [&](Int panel) { copyRow(step, panel, {width}); });
    });
    code.when(code.less(whole * width, columns), [&] {
      Lanes rest = code.firstLanes(width, columns - whole * width);
      code.loop(begin, end, 1, [&](Int step) { copyRow(step, whole, rest); });
    });
  }

  void copy() const {
    copySteps(0, terms / stepTerms, /*areWhole=*/true);
    if (stepTerms > 1)
      copySteps(terms / stepTerms, ceilDiv(terms, stepTerms), /*areWhole=*/false);
  }

  /// A square that is cut short writes junk after its end, where the next call writes again.
  void transposeSquares(int64_t side) const {
    int64_t length = side * stepTerms;
    code.loop(0, columns, side, [&](Int first) {
      auto square = [&](Int step, const Lanes &lanes) {
        Values rows;
        for (int64_t i = 0; i < side; ++i)
          rows.push_back(loadSteps(step, min(first + i, columns - 1), lanes));
        for (int64_t i = 0; Value row : transpose(code, rows))
          code.store(row, at(first / width, first % width + (step + i++) * width), {side});
      };
      Int whole = terms / length * side;
      Int rest = terms % length;
      code.loop(0, whole, side, [&](Int step) { square(step, {length}); });
      code.when(code.less(0, rest), [&] { square(whole, code.firstLanes(length, rest)); });
    });
  }

  /// Like the squares, this may write past the end of a row.
  void copyRows(int64_t lanes) const {
    int64_t length = lanes * stepTerms;
    Int whole = terms / length * lanes;
    Int rest = terms % length;
    Lanes last = code.firstLanes(length, rest);
    code.loop(0, columns, 1, [&](Int row) {
      auto copy = [&](Int step, const Lanes &some) {
        code.store(loadSteps(step, row, some), at(row, step), {lanes});
      };
      code.loop(0, whole, lanes, [&](Int step) { copy(step, {length}); });
      code.when(code.less(0, rest), [&] { copy(whole, last); });
    });
  }

  Code &code;
  Encoding encoding;
  Type element;
  int64_t stepTerms, width;
  Value source, target;
  Int terms, columns, termStride, columnStride, panelElements;
  std::optional<Dequantizer> quantized;
};

/// Adds rows of memory to a wish list, a vector of entries at a time. Short rows share a vector.
void listRows(Code &code, Value list, Value start, Int rows, Int stride, Int bytes) {
  constexpr int64_t lanes = wishesAtOnce;
  // Rows that touch or overlap are one.
  Value joined = code.make<arith::CmpIOp>(arith::CmpIPredicate::ule, code(stride), code(bytes));
  bytes = code.select(joined, (rows - 1) * stride + bytes, bytes);
  rows = code.select(joined, min(rows, 1), rows);

  Int length = code.integer(code.load(list, code.getI64Type()));
  Int room = wishListWords - 1 - lanes - length;
  Int perRow = max(min(ceilDiv(bytes, wishBytes), room), 1);
  rows = min(rows, room / perRow);
  Int together = max(lanes / perRow, 1);
  Value pattern = code.stackWords(lanes);
  for (Int row = 0, column = 0; int64_t lane : llvm::seq(lanes)) {
    code.store(code.advanceBytes(start, row * stride + column * wishBytes),
               code.word(pattern, lane));
    Value wraps = code.equal(column + 1, perRow);
    row = code.select(wraps, row + 1, row);
    column = code.select(wraps, 0, column + 1);
  }
  Value first = code.load(pattern, code.getI64Type(), {lanes});
  code.loop(0, rows, together, [&](Int row) {
    code.loop(0, perRow, lanes, [&](Int column) {
      Value offset = code.spread(code(row * stride + column * wishBytes), lanes);
      code.store(code.make<arith::AddIOp>(first, offset),
                 code.word(list, 1 + length + row * perRow + column), {lanes});
    });
  });
  code.store(code(length + rows * perRow), list);
}

} // namespace

Value loadAs(Code &code, Type type, Value pointer, const Encoding &encoding, const Lanes &lanes,
             Int stride) {
  return decode(code, code.load(pointer, encoding.stored, lanes, stride), type, encoding,
                lanes.width);
}

void Routines::pack(const Rectangle &source, const Panels &target, bool transposes) {
  pack(source, target, transposes, tiling.terms);
}

void Routines::transposeStrip(Value strip, Int steps, Value target, int64_t pitch) {
  int64_t rows = tiling.groupRows();
  pack({strip, {tiling.element}, rows, steps, 1, rows}, {target, pitch, 0}, /*transposes=*/true, 1);
}

void Routines::packRows(const Rectangle &source, Value target, int64_t pitch) {
  emitter.callRoutine(caller, "rows." + source.encoding.name(),
                      {source.start, target, caller(source.terms), caller(source.columns),
                       caller(caller.dim(source.columnStride)), caller(pitch)},
                      [&](Code &code) {
                        auto number = [&](unsigned i) { return code.integer(code.argument(i)); };
                        Packer{.code = code,
                               .encoding = source.encoding,
                               .element = tiling.element,
                               .stepTerms = tiling.terms,
                               .source = code.argument(0),
                               .target = code.argument(1),
                               .terms = number(2),
                               .columns = number(3),
                               .termStride = 1,
                               .columnStride = number(4),
                               .panelElements = number(5)}
                            .copyRows(tiling.lanes);
                      });
}

void Routines::pack(const Rectangle &source, const Panels &target, bool transposes, int64_t terms) {
  bool contiguous = source.columnStride == 1;
  std::string name = llvm::formatv("{0}.{1}.{2}x{3}x{4}",
                                   transposes   ? "transpose"
                                   : contiguous ? "copy"
                                                : "gather",
                                   source.encoding.name(), terms, tiling.lanes, target.width);
  Values arguments = {source.start,
                      target.start,
                      caller(source.terms),
                      caller(source.columns),
                      caller(caller.dim(source.termStride)),
                      caller(caller.dim(source.columnStride)),
                      caller(target.elements)};
  if (source.quantized) {
    name += "." + source.quantized->name();
    arguments.append(source.quantized->arguments(caller));
  }
  emitter.callRoutine(caller, name, arguments, [&](Code &code) {
    auto number = [&](unsigned i) { return code.integer(code.argument(i)); };
    Packer packer{.code = code,
                  .encoding = source.encoding,
                  .element = tiling.element,
                  .stepTerms = terms,
                  .width = target.width,
                  .source = code.argument(0),
                  .target = code.argument(1),
                  .terms = number(2),
                  .columns = number(3),
                  .termStride = transposes ? 1 : number(4),
                  .columnStride = contiguous ? 1 : number(5),
                  .panelElements = number(6)};
    if (source.quantized)
      packer.quantized = source.quantized->inRoutine(code);
    transposes ? packer.transposeSquares(tiling.lanes) : packer.copy();
  });
}

WishPace::WishPace(Code &code, Value list, Int turns)
    : code(code), list(list),
      pace(min(code.integer(code.load(list, code.getI64Type())) * wholeWish / max(turns, 1),
               wholeWish)) {}

Value WishPace::grant(Value place) const {
  Value address = code.pointerInWord(list, code.integer(place) / wholeWish + 1);
  for (int64_t offset = 0; offset < wishBytes; offset += GRADC_ABI_ALIGNMENT)
    code.prefetch(code.advanceBytes(address, offset));
  return code(code.integer(place) + pace);
}

void Routines::clearWishes() {
  caller.store(caller(0), wishList);
  // The tiles ask for the first entry even of an empty list.
  caller.store(wishList, caller.word(wishList, 1));
}

void Routines::wish(const Rectangle &source) {
  bool alongColumns = source.columnStride == 1;
  if (!alongColumns && source.termStride != 1)
    return;
  Int rows = alongColumns ? source.terms : source.columns;
  Int length = alongColumns ? source.columns : source.terms;
  auto list = [&](Value start, Int count, Int stride, Int bytes) {
    emitter.callRoutine(
        caller, "wish", {wishList, start, caller(count), caller(stride), caller(bytes)},
        [&](Code &code) {
          auto number = [&](unsigned i) { return code.integer(code.argument(i)); };
          listRows(code, code.argument(0), code.argument(1), number(2), number(3), number(4));
        });
  };
  if (source.quantized)
    return source.quantized->forEachTable(caller, rows, length, list);
  int64_t width = graph::byteWidth(source.encoding.stored);
  list(source.start, rows,
       caller.dim(alongColumns ? source.termStride : source.columnStride) * width, length * width);
}

} // namespace gradc::codegen::cpu
