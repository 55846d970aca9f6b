#include "codegen/cpu/Substitutes.h"

#include "codegen/Code.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;
using namespace mlir::arith;

namespace gradc::codegen::cpu {
namespace {

constexpr int64_t extraFractionBits = 23 - 10;
/// What the exponent's bits differ by, at their place in a float32.
constexpr int64_t extraBias = (127 - 15) << 23;
constexpr int64_t infinity16 = 0x7c00, quietNan16 = 0x7e00, smallestNormal16 = 0x400;

/// Writes ops before one op, on as many lanes as that has.
class Substitute : ImplicitLocOpBuilder {
public:
  explicit Substitute(Operation *op)
      : ImplicitLocOpBuilder(op->getLoc(), op), x(op->getOperand(0)) {}

  Value widenHalf() {
    Value bits = convert<ExtUIOp>(getI32Type(), convert<BitcastOp>(getI16Type(), x));
    Value size = with<AndIOp>(bits, 0x7fff);
    Value normal = with<AddIOp>(with<ShLIOp>(size, extraFractionBits), extraBias);
    Value tiny = make<MulFOp>(convert<SIToFPOp>(getF32Type(), size), real(getF32Type(), 0x1p-24));
    Value wide = ifBelow(size, smallestNormal16, bitsOf(tiny),
                         ifBelow(size, infinity16, normal, with<AddIOp>(normal, extraBias)));
    Value sign = with<ShLIOp>(with<AndIOp>(bits, 0x8000), 16);
    return convert<BitcastOp>(getF32Type(), make<OrIOp>(wide, sign));
  }

  Value narrowToHalf() {
    auto widened = [](int64_t half) { return (half << extraFractionBits) + extraBias; };
    Value size = with<AndIOp>(bitsOf(x), 0x7fffffff);
    // Beside a half, the last bit of a float32 is that of a tiny float16, so the addition rounds.
    Value half = real(getF32Type(), 0.5);
    Value tiny = make<SubIOp>(bitsOf(make<AddFOp>(make<math::AbsFOp>(x), half)), bitsOf(half));
    Value isOdd = with<AndIOp>(with<ShRUIOp>(size, extraFractionBits), 1);
    Value normal = with<ShRUIOp>(with<AddIOp>(make<AddIOp>(size, isOdd), 0xfff - extraBias),
                                 extraFractionBits);
    Value special = ifBelow(size, 0x7f800001, integer(infinity16), integer(quietNan16));
    Value narrow = ifBelow(size, widened(smallestNormal16), tiny,
                           ifBelow(size, widened(infinity16), normal, special));
    Value sign = with<AndIOp>(with<ShRUIOp>(bitsOf(x), 16), 0x8000);
    return convert<BitcastOp>(getF16Type(),
                              convert<TruncIOp>(getI16Type(), make<OrIOp>(narrow, sign)));
  }

  Value roundToEven() {
    // From here on there are only whole numbers.
    Type element = getElementTypeOrSelf(x);
    Value whole = real(element, element.isF32() ? 0x1p23 : 0x1p52);
    Value size = make<math::AbsFOp>(x);
    Value rounded = make<math::CopySignOp>(make<SubFOp>(make<AddFOp>(size, whole), whole), x);
    return make<SelectOp>(make<CmpFOp>(CmpFPredicate::OLT, size, whole), rounded, x);
  }

private:
  template <typename Op, typename... Arguments>
  Value make(Arguments... arguments) {
    return Op::create(*this, arguments...);
  }
  template <typename Op>
  Value with(Value bits, int64_t number) {
    return make<Op>(bits, integer(number));
  }
  template <typename Op>
  Value convert(Type element, Value value) {
    return make<Op>(withElement(x.getType(), element), value);
  }

  Value constant(TypedAttr scalar) {
    if (auto vector = dyn_cast<VectorType>(x.getType()))
      scalar = DenseElementsAttr::get(vector.clone(scalar.getType()), Attribute(scalar));
    return make<ConstantOp>(scalar);
  }
  Value integer(int64_t number) { return constant(getIntegerAttr(getI32Type(), number)); }
  Value real(Type element, double number) { return constant(getFloatAttr(element, number)); }
  Value bitsOf(Value value) { return convert<BitcastOp>(getI32Type(), value); }
  Value ifBelow(Value bits, int64_t limit, Value then, Value otherwise) {
    return make<SelectOp>(make<CmpIOp>(CmpIPredicate::slt, bits, integer(limit)), then, otherwise);
  }

  Value x;
};

bool converts(Operation *op, unsigned fromBits, unsigned toBits) {
  auto has = [](Value value, unsigned bits) {
    Type element = getElementTypeOrSelf(value);
    return bits == 16 ? element.isF16() : element.isF32();
  };
  return isa<ExtFOp, TruncFOp>(op) && has(op->getOperand(0), fromBits) &&
         has(op->getResult(0), toBits);
}

} // namespace

void substituteMissingInstructions(ModuleOp module, const Target &target) {
  if (target.convertsHalves && target.rounds)
    return;
  module.walk([&](Operation *op) {
    Value same;
    if (!target.convertsHalves && converts(op, 16, 32))
      same = Substitute(op).widenHalf();
    else if (!target.convertsHalves && converts(op, 32, 16))
      same = Substitute(op).narrowToHalf();
    else if (!target.rounds && isa<math::RoundEvenOp>(op))
      same = Substitute(op).roundToEven();
    if (same) {
      op->replaceAllUsesWith(ValueRange(same));
      op->erase();
    }
  });
}

} // namespace gradc::codegen::cpu
