// The routines that bring operands to the tiles.
#include "codegen/cpu/Routines.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>

using namespace mlir;

namespace gradc::codegen::cpu {
namespace {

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

/// The body of a packing routine.
struct Packer {
  Value load(Int step, Int column, const Lanes &lanes, Int stride) const {
    return loadAs(code, element,
                  code.advance(source, step * stepStride + column * columnStride, stored), stored,
                  lanes, stride);
  }
  Value at(Int panel, Int offset) const {
    return code.advance(target, panel * panelElements + offset, element);
  }

  void copy() const {
    Int whole = columns / width;
    auto copyRow = [&](Int step, Int panel, const Lanes &lanes) {
      code.store(load(step, panel * width, lanes, columnStride), at(panel, step * width), {width});
    };
    code.loop(0, steps, 1, [&](Int step) {
      code.loop(0, whole, 1, [&](Int panel) { copyRow(step, panel, {width}); });
    });
    code.when(code.less(whole * width, columns), [&] {
      Lanes rest = code.firstLanes(width, columns - whole * width);
      code.loop(0, steps, 1, [&](Int step) { copyRow(step, whole, rest); });
    });
  }

  /// A square that is cut short writes junk after its end, where the next call writes again.
  void transposeSquares(int64_t side) const {
    code.loop(0, columns, side, [&](Int first) {
      auto square = [&](Int step, const Lanes &lanes) {
        Values rows;
        for (int64_t i = 0; i < side; ++i)
          rows.push_back(load(step, min(first + i, columns - 1), lanes, 1));
        for (int64_t i = 0; Value row : transpose(code, rows))
          code.store(row, at(first / width, first % width + (step + i++) * width), {side});
      };
      Int whole = steps - steps % side;
      code.loop(0, whole, side, [&](Int step) { square(step, {side}); });
      code.when(code.less(whole, steps),
                [&] { square(whole, code.firstLanes(side, steps - whole)); });
    });
  }

  Code &code;
  Type stored, element;
  int64_t width;
  Value source, target;
  Int steps, columns, stepStride, columnStride, panelElements;
};

} // namespace

Value loadAs(Code &code, Type type, Value pointer, Type stored, const Lanes &lanes, Int stride) {
  Value value = code.load(pointer, stored, lanes, stride);
  if (stored != type) {
    auto vector = dyn_cast<VectorType>(value.getType());
    value = code.make<arith::ExtFOp>(vector ? vector.clone(type) : type, value);
  }
  return code.spread(value, lanes.width);
}

void Routines::pack(const Rectangle &source, const Panels &target, bool transposes) {
  bool contiguous = source.columnStride == 1;
  std::string name = llvm::formatv("{0}.{1}.{2}x{3}",
                                   transposes   ? "transpose"
                                   : contiguous ? "copy"
                                                : "gather",
                                   source.element, tiling.lanes, target.width);
  emitter.callRoutine(caller, name,
                      {source.start, target.start, caller(source.steps), caller(source.columns),
                       caller(caller.dim(source.stepStride)),
                       caller(caller.dim(source.columnStride)), caller(target.elements)},
                      [&](Code &code) {
                        auto number = [&](unsigned i) { return code.integer(code.argument(i)); };
                        Packer packer{.code = code,
                                      .stored = source.element,
                                      .element = tiling.element,
                                      .width = target.width,
                                      .source = code.argument(0),
                                      .target = code.argument(1),
                                      .steps = number(2),
                                      .columns = number(3),
                                      .stepStride = transposes ? 1 : number(4),
                                      .columnStride = contiguous ? 1 : number(5),
                                      .panelElements = number(6)};
                        transposes ? packer.transposeSquares(tiling.lanes) : packer.copy();
                      });
}

void Routines::clearWishes() {
  caller.store(caller(0), wishList);
  // The tiles ask for the first entry even of an empty list.
  caller.store(wishList, caller.word(wishList, 1));
}

void Routines::wish(const Rectangle &source) {
  bool alongColumns = source.columnStride == 1;
  if (!alongColumns && source.stepStride != 1)
    return;
  int64_t width = graph::byteWidth(source.element);
  emitter.callRoutine(
      caller, "wish",
      {wishList, source.start, caller(alongColumns ? source.steps : source.columns),
       caller(caller.dim(alongColumns ? source.stepStride : source.columnStride) * width),
       caller((alongColumns ? source.columns : source.steps) * width)},
      [&](Code &code) {
        Value list = code.argument(0);
        Int rows = code.integer(code.argument(2));
        Int stride = code.integer(code.argument(3));
        Int bytes = code.integer(code.argument(4));
        // Rows that touch or overlap are one.
        Value joined =
            code.make<arith::CmpIOp>(arith::CmpIPredicate::ule, code(stride), code(bytes));
        bytes = code.select(joined, (rows - 1) * stride + bytes, bytes);
        rows = code.select(joined, min(rows, 1), rows);
        Values length = code.loop(
            0, rows, 1, code.load(list, code.getI64Type()), [&](Int row, ValueRange known) {
              Int first = code.integer(known[0]);
              Int count = min(ceilDiv(bytes, wishBytes), wishListWords - 1 - first);
              code.loop(0, count, 1, [&](Int i) {
                code.store(code.advanceBytes(code.argument(1), row * stride + i * wishBytes),
                           code.word(list, 1 + first + i));
              });
              return Values{code(first + count)};
            });
        code.store(length[0], list);
      });
}

} // namespace gradc::codegen::cpu
