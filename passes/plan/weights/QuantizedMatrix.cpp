#include "passes/plan/weights/QuantizedMatrix.h"

#include "dialects/graph/OpKinds.h"
#include "passes/plan/weights/Digits.h"

using namespace mlir;
using namespace gradc::graph;

namespace gradc::plan {
namespace {

bool changesNoValue(ConvertOp op) {
  Type from = elementOf(op.getInput());
  Type to = elementOf(op);
  return isWidening(from, to) ||
         (from.isInteger() && (to.isF32() || (from.isInteger(8) && to.isSignlessInteger(32))));
}

/// A tensor, and the views through which the matrix sees it.
struct Term {
  /// Goes on to the first tensor that is no view or exact conversion of another.
  Term(Value start, ArrayRef<Operation *> outer) : value(start), views(outer) {
    for (Operation *op; (op = value.getDefiningOp()); value = op->getOperand(0)) {
      if (auto convert = dyn_cast<ConvertOp>(op); convert && changesNoValue(convert))
        continue;
      if (!keepsDigits(op))
        break;
      views.push_back(op);
    }
  }

  /// Null unless it is the result of this function.
  BinaryOp as(BinaryKind kind) const {
    auto op = value.getDefiningOp<BinaryOp>();
    return op && op.getKind() == kind ? op : nullptr;
  }
  Term operand(unsigned i) const { return {value.getDefiningOp()->getOperand(i), views}; }
  std::optional<Digits> digits() const { return through(digitsOf(value), views); }

  std::optional<int64_t> wholeNumber() const {
    TypedAttr splat = splatValue(value);
    double number = INFINITY;
    if (auto integer = dyn_cast_or_null<IntegerAttr>(splat); integer)
      number = integer.getValue().roundToDouble(!integer.getType().isUnsignedInteger());
    if (auto real = dyn_cast_or_null<FloatAttr>(splat))
      number = real.getValueAsDouble();
    constexpr double largest = 1 << 16;
    if (std::abs(number) < largest && number == std::trunc(number))
      return static_cast<int64_t>(number);
    return std::nullopt;
  }

  Value value;
  SmallVector<Operation *> views;
};

struct Codes {
  Value bytes;
  /// Their strides count codes.
  std::optional<Digits> digits;
  int64_t bits = 8;
  bool isSigned = false;
};

/// Whether it lists where each code of a byte starts, as `iota * bits`.
bool areShifts(Value value, int64_t bits) {
  auto convert = value.getDefiningOp<ConvertOp>();
  Term product(convert ? convert.getInput() : value, {});
  return shapeOf(value) == Shape{8 / bits} && product.as(BinaryKind::Mul) &&
         product.operand(0).value.getDefiningOp<IotaOp>() &&
         product.operand(1).wholeNumber() == bits;
}

/// Of `(bytes >> shifts) & mask`.
Codes unpackedCodes(const Term &masked) {
  int64_t mask = masked.operand(1).wholeNumber().value_or(0);
  int64_t bits = llvm::bit_width(static_cast<uint64_t>(mask));
  Term shifted = masked.operand(0);
  BinaryOp shift = shifted.as(BinaryKind::ShiftRight);
  if (!shift || (mask != 3 && mask != 15 && mask != 255))
    return {};
  Term bytes(shift.getLhs(), {});
  Term shifts(shift.getRhs(), {});
  std::optional<Digits> digits = bytes.digits();
  std::optional<Digits> inByte = shifts.digits();
  if (!elementOf(bytes.value).isInteger(8) || !areShifts(shifts.value, bits) || !digits || !inByte)
    return {};
  auto moves = [](Digit digit) { return digit.stride != 0; };
  for (auto [axis, own] : llvm::zip(*digits, *inByte)) {
    for (Digit &digit : axis)
      digit.stride *= 8 / bits;
    if (llvm::any_of(own, moves) && llvm::any_of(std::exchange(axis, own), moves))
      return {};
  }
  return {bytes.value, through(digits, shifted.views), bits};
}

Codes codesOf(const Term &term) {
  if (term.as(BinaryKind::And))
    return unpackedCodes(term);
  // The sign of a code is extended as (code ^ half) - half.
  if (term.as(BinaryKind::Sub) && term.operand(0).as(BinaryKind::Xor)) {
    Term flipped = term.operand(0);
    Term lowBits = flipped.operand(0);
    if (lowBits.value.getDefiningOp<ConvertOp>())
      lowBits = lowBits.operand(0);
    Codes codes = lowBits.as(BinaryKind::And) ? unpackedCodes(lowBits) : Codes();
    int64_t half = int64_t{1} << (codes.bits - 1);
    codes.isSigned = true;
    bool extends = flipped.operand(1).wholeNumber() == half &&
                   term.operand(1).wholeNumber() == half &&
                   !elementOf(term.value).isUnsignedInteger();
    return extends ? codes : Codes();
  }
  Type element = elementOf(term.value);
  return element.isInteger(8) ? Codes{term.value, term.digits(), 8, !element.isUnsignedInteger()}
                              : Codes();
}

/// A table with one entry for each block.
struct Blocked {
  QuantizedMatrix::Table table;
  /// For the rows and the columns.
  std::array<int64_t, 2> block;
};

std::optional<Blocked> blocksOf(const Term &term, int64_t rowAxis, ArrayRef<int64_t> extents) {
  std::optional<Digits> digits = term.digits();
  if (!digits)
    return std::nullopt;
  Blocked found{{term.value}};
  std::array<Digit, 2> moving{Digit{1, 0}, Digit{1, 0}};
  for (int64_t i : {0, 1}) {
    AxisDigits own = (*digits)[i ^ rowAxis];
    found.block[i] = !own.empty() && own.back().stride == 0 ? own.pop_back_val().extent : 1;
    if (own.size() > 1)
      return std::nullopt;
    if (own.empty())
      found.block[i] = extents[i];
    else
      moving[i] = own.front();
  }
  QuantizedMatrix::Table &table = found.table;
  table.transposed = moving[0].stride == 1 || moving[1].stride > 1;
  auto [outer, inner] = std::pair(moving[table.transposed], moving[!table.transposed]);
  int64_t count = maxElements(shapeOf(term.value));
  table.rows = outer.extent;
  table.columns = inner.extent;
  table.pitch = outer.stride == 0 ? count : outer.stride;
  if (inner.stride > 1 || count % table.pitch != 0 || table.columns > table.pitch)
    return std::nullopt;
  return found;
}

std::optional<QuantizedMatrix> matchProduct(Value matrix, const Term &centered, const Term &scale) {
  Codes codes = codesOf(centered);
  std::optional<Term> zero;
  if (!codes.digits && centered.as(BinaryKind::Sub) && byteWidth(elementOf(centered.value)) == 4) {
    codes = codesOf(centered.operand(0));
    zero = centered.operand(1);
  }
  if (!codes.digits || llvm::any_of(*codes.digits, [](auto &axis) { return axis.size() != 1; }))
    return std::nullopt;

  QuantizedMatrix found{.rowAxis = (*codes.digits)[0][0].stride == 1};
  Digit rows = (*codes.digits)[found.rowAxis][0];
  Digit columns = (*codes.digits)[1 - found.rowAxis][0];
  int64_t perByte = 8 / codes.bits;
  int64_t pitch = rows.stride / perByte;
  if (columns.stride != 1 || columns.extent > rows.stride || rows.stride % perByte != 0 ||
      maxElements(shapeOf(codes.bytes)) % pitch != 0)
    return std::nullopt;
  found.codes = {codes.bytes, rows.extent, pitch, pitch};

  std::array extents = {rows.extent, rows.stride};
  std::optional<Blocked> scales = blocksOf(scale, found.rowAxis, extents);
  if (!scales)
    return std::nullopt;
  found.scales = scales->table;
  std::optional<int64_t> fixedZero = zero ? zero->wholeNumber() : 0;
  if (!fixedZero) {
    std::optional<Blocked> zeros = blocksOf(*zero, found.rowAxis, extents);
    if (!zeros || zeros->block != scales->block)
      return std::nullopt;
    found.zeros = zeros->table;
  }
  found.quantization =
      QuantizationAttr::get(matrix.getContext(), codes.bits, codes.isSigned, fixedZero.value_or(0),
                            rows.stride, scales->block[0], scales->block[1]);
  // Whole blocks may be missing after the end of a row that is cropped.
  int64_t blocks = found.scales.transposed ? found.scales.rows : found.scales.columns;
  return blocks == found.quantization.blocksInRow() ? std::optional(found) : std::nullopt;
}

} // namespace

Tensor QuantizedMatrix::Table::build(graph::Builder &b) const {
  Tensor corner = b(base)
                      .reshape({maxElements(shapeOf(base)) / pitch, pitch})
                      .sliceAxis(0, 0, rows)
                      .sliceAxis(1, 0, columns);
  return transposed ? corner.transpose({1, 0}) : corner;
}

std::optional<QuantizedMatrix> QuantizedMatrix::match(Value matrix) {
  Term top(matrix, {});
  // A product of 16-bit floats rounds its weight once.
  if (auto rounding = top.value.getDefiningOp<ConvertOp>();
      rounding && isWidening(elementOf(matrix), elementOf(rounding.getInput())))
    top = top.operand(0);
  if (rankOf(matrix) != 2 || !top.as(BinaryKind::Mul) || !elementOf(top.value).isF32())
    return std::nullopt;
  std::optional<QuantizedMatrix> found = matchProduct(matrix, top.operand(0), top.operand(1));
  return found ? found : matchProduct(matrix, top.operand(1), top.operand(0));
}

} // namespace gradc::plan
