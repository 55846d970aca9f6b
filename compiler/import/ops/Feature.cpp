// The ops of ai.onnx.ml that prepare features, which lie along the last axis. Their numbers are
// attributes, and do not train.
#include "compiler/import/ops/Common.h"

using namespace mlir;

namespace gradc::importer {
namespace {

Tensor asFloat32(Tensor x) { return x.convert(x.builder().getF32Type()); }

/// An attribute with one number for all features of `x`, or one for each, in the type of `x`.
template <typename Number>
Tensor perFeature(Node &n, Tensor x, StringRef name, ArrayRef<Number> numbers) {
  expect(!numbers.empty(), "the attribute " + quote(name) + " is missing");
  Dim count = std::ssize(numbers);
  Type stored = std::is_integral_v<Number> ? Type(n.b.getI64Type()) : n.b.getF32Type();
  Tensor values =
      n.b.constant(DenseElementsAttr::get(tensorType(count, stored), numbers)).convert(x.element());
  if (count == 1)
    return values.reshape({});
  int64_t last = x.rank() - 1;
  return n.fit(values, {x.extent(last)}, "the attribute " + quote(name)).broadcast(x.shape(), last);
}

Results scaler(Node &n) {
  Tensor x = n.input(0, 1, maxRank);
  x = x.isFloat() ? widened(x) : asFloat32(x);
  if (n.has("offset"))
    x = x - perFeature(n, x, "offset", n.reals("offset"));
  if (n.has("scale"))
    x = x * perFeature(n, x, "scale", n.reals("scale"));
  return asFloat32(x);
}

Results normalizer(Node &n) {
  Tensor x = asFloat32(n.input(0, 1, 2));
  int64_t last = x.rank() - 1;
  StringRef kind = n.choice("norm", {"MAX", "L1", "L2"});
  double p = kind == "L1" ? 1 : 2;
  Tensor norm = kind == "MAX" ? x.reduce(Combiner::Max, last) : root(absPower(x, p).sum(last), p);
  return x / select(equal(norm, 0), 1, norm).unreduce(x.shape(), last);
}

Results binarizer(Node &n) {
  Tensor x = n.input(0);
  return (asReal(x) > n.real("threshold", 0)).convert(x.element());
}

Results imputer(Node &n) {
  Tensor x = n.input(0, 1, maxRank);
  if (!x.isFloat()) {
    Axes imputed = n.integers("imputed_value_int64s");
    Tensor isMissing = equal(x.convert(n.b.getI64Type()),
                             n.b.integer(n.integer("replaced_value_int64", 0), n.b.getI64Type()));
    return select(isMissing, perFeature(n, x, "imputed_value_int64s", AxesRef(imputed)), x);
  }
  double replaced = n.real("replaced_value_float", 0);
  return select(std::isnan(replaced) ? isNan(x) : equal(x, replaced),
                perFeature(n, x, "imputed_value_floats", n.reals("imputed_value_floats")), x);
}

/// A vector counts as one sample.
Tensor withSampleAxis(Tensor x) { return x.rank() == 1 ? unsqueeze(x, 0) : x; }

Results arrayFeatureExtractor(Node &n) {
  Tensor x = withSampleAxis(n.input(0, 1, maxRank));
  int64_t last = x.rank() - 1;
  Tensor indices = n.checkedIndices(n.indexInput(1), x.extent(last), 1, /*mayBeNegative=*/false);
  return take(x, indices.reshape({product(indices.shape())}), last);
}

/// Each input is cut or filled with zeros to its stated width.
Results featureVectorizer(Node &n) {
  expect(n.has("inputdimensions"), "the attribute 'inputdimensions' is missing");
  Dim samples = withSampleAxis(n.input(0, 1, maxRank)).extent(0);
  Tensors parts;
  for (int64_t width : n.integers("inputdimensions", n.record.inputs.size(), 0, 0)) {
    Tensor x = withSampleAxis(asFloat32(n.input(parts.size(), 1, maxRank)));
    Dim features = product(extentsAt(x.shape(), axesFrom(1, x.rank())));
    x = n.fit(x.reshape({x.extent(0), features}), {samples, features},
              n.describeInput(parts.size()));
    parts.push_back(x.padOrCrop({samples, width}, Shape(2)));
  }
  return concat(parts, 1);
}

} // namespace

OpRows featureOps() {
  return {
      {"ArrayFeatureExtractor", 1, 2, arrayFeatureExtractor, classicMl},
      {"Binarizer", 1, 1, binarizer, classicMl},
      {"FeatureVectorizer", 1, variadic, featureVectorizer, classicMl},
      {"Imputer", 1, 1, imputer, classicMl},
      {"Normalizer", 1, 1, normalizer, classicMl},
      {"Scaler", 1, 1, scaler, classicMl},
  };
}

} // namespace gradc::importer
