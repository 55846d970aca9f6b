// The coefficients minimize the largest relative error: 2e-9 for exp and 2e-8 for erf. Rounding
// adds more than that.
#include "codegen/Polynomials.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>

#include <numbers>

using namespace mlir;

namespace gradc::codegen {
namespace {

/// Arithmetic on values of one type.
struct Floats {
  Value constant(TypedAttr scalar) const {
    auto vector = dyn_cast<VectorType>(type);
    return code.spread(code.make<arith::ConstantOp>(scalar), vector ? vector.getNumElements() : 1);
  }
  Value operator()(float number) const { return constant(code.getF32FloatAttr(number)); }
  Value times(Value a, Value b) const { return code.make<arith::MulFOp>(a, b); }
  Value multiplyAdd(Value a, Value b, Value c) const { return code.make<math::FmaOp>(a, b, c); }

  /// The highest power comes first.
  Value polynomial(Value x, ArrayRef<float> coefficients, float scale = 1) const {
    Value sum = (*this)(coefficients.front() * scale);
    for (float coefficient : coefficients.drop_front())
      sum = multiplyAdd(sum, x, (*this)(coefficient * scale));
    return sum;
  }

  /// These keep NaN.
  Value limit(Value x, arith::CmpFPredicate beyond, float bound) const {
    return code.make<arith::SelectOp>(code.make<arith::CmpFOp>(beyond, x, (*this)(bound)),
                                      (*this)(bound), x);
  }
  Value atMost(Value x, float high) const { return limit(x, arith::CmpFPredicate::OGT, high); }
  Value clamp(Value x, float low, float high) const {
    return atMost(limit(x, arith::CmpFPredicate::OLT, low), high);
  }

  Code &code;
  Type type;
};

} // namespace

Value exponential(Code &code, Value x) {
  // exp(x) = 2 exp(r) * 2^(n - 1), where r = x - n ln 2. Unlike 2^n, that power is always finite.
  Floats f{code, x.getType()};
  x = f.clamp(x, -87.5F, 89);
  // Adding this rounds to a whole number, and leaves the power's exponent in the lowest bits.
  Value rounder = f(0x1.8p23F + 126);
  Value shifted = f.multiplyAdd(x, f(std::numbers::log2e_v<float>), rounder);
  Value n = code.make<arith::SubFOp>(shifted, rounder);
  // The first part of ln 2 is short, so that its product is exact.
  constexpr float head = 0x1.62ep-1F;
  Value r = f.multiplyAdd(n, f(-head), x);
  r = f.multiplyAdd(n, f(static_cast<float>(head - std::numbers::ln2)), r);
  Value twice = f.polynomial(
      r, {0.001384362F, 0.008374185F, 0.041668005F, 0.1666643F, 0.49999994F, 1, 1}, /*scale=*/2);

  Value mantissaBits = f.constant(code.getI32IntegerAttr(23));
  Value power = code.make<arith::ShLIOp>(
      code.make<arith::BitcastOp>(mantissaBits.getType(), shifted), mantissaBits);
  return f.times(twice, code.make<arith::BitcastOp>(f.type, power));
}

Value errorFunction(Code &code, Value x) {
  Floats f{code, x.getType()};
  // From here on the result rounds to 1, and the quotient exceeds it.
  constexpr float flat = 3.9F;
  Value square = f.atMost(f.times(x, x), flat * flat);
  Value above = f.polynomial(square, {2.0664909e-06F, 0.00028506227F, 0.0037383107F, 0.05266797F,
                                      0.18966587F, 1.1283791F});
  Value below = f.polynomial(
      square, {3.827021e-05F, 0.0011573693F, 0.014914203F, 0.11381858F, 0.5014198F, 1});
  return f.clamp(code.make<arith::DivFOp>(f.times(x, above), below), -1, 1);
}

} // namespace gradc::codegen
