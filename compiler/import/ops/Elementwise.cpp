// Arithmetic, comparisons, logic and casts.
#include "compiler/import/ops/Common.h"
#include "compiler/import/ops/Twins.h"
#include "compiler/import/translate/Translator.h"
#include "dialects/graph/FusedBuilder.h"

using namespace mlir;

namespace gradc::importer {
namespace {

template <UnaryKind Kind>
Results unaryOp(Node &n) {
  return unary(Kind, n.input(0));
}

/// Integers, which some opsets allow, go through float64.
template <UnaryKind Kind>
Results realOp(Node &n) {
  Tensor x = n.input(0);
  return unary(Kind, x.isFloat() ? x : asReal(x)).convert(x.element());
}

Tensors operands(Node &n) { return n.broadcast({n.input(0), n.input(1)}); }

template <BinaryKind Kind>
Results binaryOp(Node &n) {
  Tensors x = operands(n);
  return binary(Kind, x[0], x[1]);
}

template <Comparison Kind>
Results compareOp(Node &n) {
  Tensors x = operands(n);
  return compare(Kind, x[0], x[1]);
}

template <BinaryKind Kind>
Results variadicOp(Node &n) {
  Tensor total = n.input(0);
  for (Tensor next : n.inputs(1)) {
    Tensors x = n.broadcast({total, next});
    total = binary(Kind, x[0], x[1]);
  }
  return total;
}

Results mean(Node &n) {
  return variadicOp<BinaryKind::Add>(n)[0] / static_cast<double>(n.record.inputs.size());
}

Results pow(Node &n) {
  Tensors x = operands(n);
  Tensor base = x[0];
  if (base.isFloat())
    return power(base,
                 n.stretch(n.facts.simplify(n.input(1).convert(base.element())), base.shape()));
  if (x[1].isFloat()) {
    Tensor real = power(asReal(base), x[1].convert(n.b.getF64Type()));
    Tensor isWhole = equal(floor(x[1]), x[1]) & (x[1] >= 0);
    return select(isWhole, unary(UnaryKind::Round, real), real).convert(base.element());
  }
  // Squaring keeps integers exact, and wraps as multiplication does.
  Tensor exponent = x[1].convert(n.b.getI64Type());
  std::optional<double> known = n.facts.uniform(x[1]);
  if (known == 2)
    return base * base;
  Tensor result = base.filled(1);
  for (int bit = 0; bit < 63; ++bit, base = base * base)
    if (!known || *known < 0 || std::ldexp(1.0, bit) <= *known)
      result = select(notEqual(exponent & n.b.dim(int64_t{1} << bit), 0), result * base, result);
  return select((exponent < 0) & notEqual(x[0] * x[0], 1), 0, result);
}

Results modulo(Node &n) {
  Tensors x = operands(n);
  return n.flag("fmod") ? binary(BinaryKind::Rem, x[0], x[1]) : floorMod(x[0], x[1]);
}

Results bitShift(Node &n) {
  return n.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? binaryOp<BinaryKind::ShiftLeft>(n)
                                                            : binaryOp<BinaryKind::ShiftRight>(n);
}

Results isInf(Node &n) {
  Tensor x = n.floatInput(0);
  Tensor never = n.b.splat(x.shape(), 0, n.b.getI1Type());
  return (n.flag("detect_positive", true) ? equal(x, infinity) : never) |
         (n.flag("detect_negative", true) ? equal(x, -infinity) : never);
}

Results where(Node &n) {
  Tensors x = n.broadcast({n.input(0), n.input(1), n.input(2)});
  return select(x[0], x[1], x[2]);
}

Results clip(Node &n) {
  Tensor x = n.input(0);
  auto bound = [&](size_t input, StringRef name) {
    if (n.hasInput(input))
      return n.scalarInput(input);
    return n.has(name) ? n.b.scalar(n.real(name), x.element()) : Tensor();
  };
  Tensor low = bound(1, "min");
  Tensor high = bound(2, "max");
  if (!x.isFloat()) {
    x = low ? maximum(x, low) : x;
    return high ? minimum(x, high) : x;
  }
  // PyTorch's ReLU6 and Hardtanh pass no gradient at their bounds, and its clamp does.
  bool open = n.record.fxNode.contains("hardtanh") ||
              (low && high && n.facts.uniform(low) == 0 && n.facts.uniform(high) == 6 &&
               !n.record.fxNode.contains("aten.clamp"));
  if (low)
    x = select(open ? x <= low : x < low, low, x);
  return high ? select(open ? x >= high : x > high, high, x) : x;
}

Results castOp(Node &n) {
  Tensor x = n.input(0);
  if (DataType packed = n.translator.packedResultOf(n.record); packed != DataType::Undefined) {
    Tensor whole = x.convert(n.b.getI32Type());
    Tensor low = wrapped(whole, packed);
    // ONNX leaves a float out of range undefined, and its reference gives 0.
    return x.isFloat() ? select(equal(low.convert(whole.element()), whole), low, 0) : low;
  }
  Type element = n.record.op == "Cast" ? n.type("to") : n.input(1).element();
  return (isa<FloatType>(element) ? twinOf(n, x) : x).convert(element);
}

Results bitCast(Node &n) {
  Tensor x = n.input(0);
  Type to = n.type("to");
  expect(graph::byteWidth(to) == graph::byteWidth(x.element()),
         "both types must have the same width");
  expect(to == x.element() || (to.isInteger() && !x.isFloat()),
         "the bits of a floating-point type cannot be reinterpreted");
  return x.convert(to);
}

double scaleOf(Node &n, size_t index) { return n.real("scale_" + std::to_string(index)); }

Results scaledSum(Node &n) {
  Tensors terms = {n.floatInput(0)};
  SmallVector<double> scales = {scaleOf(n, 0)};
  for (size_t i = 1; i < n.record.inputs.size(); ++i) {
    if (n.hasInput(i)) {
      terms.push_back(n.shapedInput(i, terms.front().shape()));
      scales.push_back(scaleOf(n, i));
    }
  }
  return graph::scaledSum(terms, scales);
}

Results batchScale(Node &n) {
  SmallVector<double> scales;
  for (size_t i = 0; i < n.record.outputs.size(); ++i)
    scales.push_back(n.wantsOutput(i) ? scaleOf(n, i) : 0);
  return graph::batchScale(n.floatInput(0), scales);
}

/// Stands for PyTorch's `detach`, which ONNX cannot express.
Results stopGradient(Node &n) {
  Tensor x = n.input(0);
  return x.isFloat() ? x.stopGradient() : x;
}

Results biasAdd(Node &n) {
  Tensor x = n.floatInput(0, 1);
  return addBias(n, x, 1, x.rank() - 1) + n.shapedInput(2, x.shape());
}

} // namespace

OpRows elementwiseOps() {
  using U = UnaryKind;
  using B = BinaryKind;
  using C = Comparison;
  return {
      {"Abs", 6, 1, unaryOp<U::Abs>},
      {"Acos", 7, 1, unaryOp<U::Acos>},
      {"Acosh", 9, 1, unaryOp<U::Acosh>},
      {"Add", 7, 2, binaryOp<B::Add>},
      {"And", 7, 2, binaryOp<B::And>},
      {"Asin", 7, 1, unaryOp<U::Asin>},
      {"Asinh", 9, 1, unaryOp<U::Asinh>},
      {"Atan", 7, 1, unaryOp<U::Atan>},
      {"Atanh", 9, 1, unaryOp<U::Atanh>},
      {"BatchScale", 1, 1, batchScale, microsoft},
      {"BiasAdd", 1, 3, biasAdd, microsoft},
      {"BitCast", 26, 1, bitCast},
      {"BitShift", 11, 2, bitShift},
      {"BitwiseAnd", 18, 2, binaryOp<B::And>},
      {"BitwiseNot", 18, 1, unaryOp<U::Not>},
      {"BitwiseOr", 18, 2, binaryOp<B::Or>},
      {"BitwiseXor", 18, 2, binaryOp<B::Xor>},
      {"Cast", 6, 1, castOp},
      {"CastLike", 15, 2, castOp},
      {"Ceil", 6, 1, unaryOp<U::Ceil>},
      {"Clip", 6, 3, clip},
      {"Cos", 7, 1, unaryOp<U::Cos>},
      {"Cosh", 9, 1, unaryOp<U::Cosh>},
      {"Div", 7, 2, binaryOp<B::Div>},
      {"Equal", 7, 2, compareOp<C::Eq>},
      {"Erf", 9, 1, realOp<U::Erf>},
      {"Exp", 6, 1, unaryOp<U::Exp>},
      {"Expm1", 29, 1, unaryOp<U::Expm1>},
      {"Floor", 6, 1, unaryOp<U::Floor>},
      {"Greater", 7, 2, compareOp<C::Gt>},
      {"GreaterOrEqual", 12, 2, compareOp<C::Ge>},
      {"Identity", 1, 1, [](Node &n) -> Results { return n.input(0); }},
      {"IsInf", 10, 1, isInf},
      {"IsNaN", 9, 1, [](Node &n) -> Results { return isNan(n.input(0)); }},
      {"Less", 7, 2, compareOp<C::Lt>},
      {"LessOrEqual", 12, 2, compareOp<C::Le>},
      {"Log", 6, 1, unaryOp<U::Log>},
      {"Log1p", 29, 1, unaryOp<U::Log1p>},
      {"Max", 6, variadic, variadicOp<B::Max>},
      {"Mean", 6, variadic, mean},
      {"Min", 6, variadic, variadicOp<B::Min>},
      {"Mod", 10, 2, modulo},
      {"Mul", 7, 2, binaryOp<B::Mul>},
      {"Neg", 6, 1, unaryOp<U::Neg>},
      {"Not", 1, 1, unaryOp<U::Not>},
      {"Or", 7, 2, binaryOp<B::Or>},
      {"Pow", 7, 2, pow},
      {"Reciprocal", 6, 1, [](Node &n) -> Results { return 1 / n.floatInput(0); }},
      {"Round", 11, 1, unaryOp<U::Round>},
      {"ScaledSum", 1, 3, scaledSum, microsoft},
      {"Sign", 9, 1, unaryOp<U::Sign>},
      {"Sin", 7, 1, unaryOp<U::Sin>},
      {"Sinh", 9, 1, unaryOp<U::Sinh>},
      {"Sqrt", 6, 1, unaryOp<U::Sqrt>},
      {"StopGradient", 1, 1, stopGradient, "gradc"},
      {"Sub", 7, 2, binaryOp<B::Sub>},
      {"Sum", 6, variadic, variadicOp<B::Add>},
      {"Tan", 7, 1, unaryOp<U::Tan>},
      {"Tanh", 6, 1, unaryOp<U::Tanh>},
      {"Where", 9, 3, where},
      {"Xor", 7, 2, binaryOp<B::Xor>},
  };
}

} // namespace gradc::importer
