// Resize and Upsample, one axis after another.
#include "compiler/import/ops/Common.h"
#include "compiler/import/ops/Twins.h"

using namespace mlir;

namespace gradc::importer {
namespace {

struct ResizedAxis {
  int64_t axis;
  Dim size;
  /// The scale that the model gives, or 0 if it is the ratio of the sizes.
  double scale = 0;
  /// The region of interest, as float64 scalars that may be null.
  Tensor regionStart, regionEnd;
};

/// The floor of a product in float32, which is how runtimes compute it.
Dim scaledExtent(const Dim &extent, double scale) {
  expect(scale > 1e-9 && scale < 1e9, "its scales must be positive and modest");
  if (extent.isStatic() && extent.constant() < 1 << 24)
    return static_cast<int64_t>(static_cast<float>(extent.constant()) * static_cast<float>(scale));
  constexpr int64_t unit = 1 << 24;
  bool exact = scale * 1024 == std::floor(scale * 1024);
  return floorDiv(extent * static_cast<int64_t>(std::ceil(scale * (unit + (exact ? 0 : 1)))), unit);
}

SmallVector<ResizedAxis> resizedAxes(Node &n, Tensor x) {
  auto given = [&](size_t input) {
    return n.hasInput(input) && n.input(input).shape() != Shape{0};
  };
  Axes axes = n.has("axes") ? normalizeAxes(n.integers("axes"), x.rank()) : allAxes(x.rank());
  bool modern = n.opset() >= 11 && n.record.op == "Resize";
  SmallVector<ResizedAxis> resized;
  if (given(3)) {
    Shape sizes = n.knownDims(3);
    expect(sizes.size() == axes.size(), "it needs a size for each axis");
    for (auto [axis, size] : llvm::zip(axes, sizes))
      resized.push_back({axis, size});
  } else {
    SmallVector<double> scales =
        n.has("scales") ? SmallVector<double>(n.reals("scales")) : n.knownReals(modern ? 2 : 1);
    expect(scales.size() == axes.size(), "it needs a scale for each axis");
    for (auto [axis, scale] : llvm::zip(axes, scales))
      resized.push_back({axis, scaledExtent(x.extent(axis), scale), scale});
  }

  StringRef policy = n.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (given(3) && policy != "stretch" && !resized.empty()) {
    auto ratios = llvm::map_to_vector(resized, [&](const ResizedAxis &one) {
      Dim extent = x.extent(one.axis);
      expect(one.size.isStatic() && extent.isStatic() && extent != 0 && one.size.constant() > 0 &&
                 one.size.constant() <= INT32_MAX,
             "keeping the aspect ratio needs fixed, positive sizes");
      return static_cast<double>(one.size.constant()) / static_cast<double>(extent.constant());
    });
    double scale = policy == "not_larger" ? *llvm::min_element(ratios) : *llvm::max_element(ratios);
    for (ResizedAxis &one : resized)
      one = {
          one.axis,
          std::llround(std::min(scale * static_cast<double>(x.extent(one.axis).constant()), 1e15)),
          scale};
  }
  if (n.text("coordinate_transformation_mode", "") == "tf_crop_and_resize") {
    Tensor region =
        n.shapedInput(1, {2 * std::ssize(axes)}).convert(n.b.getF64Type()).stopGradient();
    for (int64_t i = 0; i < std::ssize(axes); ++i) {
      resized[i].regionStart = pick(region, 0, i);
      resized[i].regionEnd = pick(region, 0, std::ssize(axes) + i);
    }
  }
  return resized;
}

class Resizer {
public:
  explicit Resizer(Node &n)
      : n(n), b(n.b), mode(n.choice("mode", {"nearest", "linear", "cubic", "bilinear"})) {
    if (n.opset() < 11 || n.record.op == "Upsample")
      return;
    coordinates =
        n.choice("coordinate_transformation_mode",
                 {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                  "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
    rounding =
        n.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  }

  Tensor resize(Tensor x) {
    Type element = x.element();
    bool isQuantized = !x.isFloat() && twinOf(n, x).isFloat();
    if (mode != "nearest")
      x = x.isFloat() ? widened(x) : twinOf(n, x).convert(b.getF64Type());
    SmallVector<std::pair<int64_t, Tensor>> outside;
    for (const ResizedAxis &target : resizedAxes(n, x)) {
      Dim extent = x.extent(target.axis);
      if (Dim times = wholeRepeats(extent, target); times != 0) {
        x = repeatEach(x, target.axis, times);
        continue;
      }
      Tensor source = sourceOf(extent, target);
      x = mode == "nearest" ? take(x, nearest(source, target), target.axis)
                            : interpolate(x, source, target);
      if (target.regionStart)
        outside.emplace_back(target.axis, (source < 0) | (source > real(extent - 1)));
    }
    for (auto [axis, mask] : outside)
      x = select(mask.broadcast(x.shape(), axis), n.real("extrapolation_value", 0), x);
    if (x.element() == element)
      return x;
    return isQuantized ? quantized(n, x, {}, element) : roundTo(x, element);
  }

private:
  Tensor real(const Dim &value) { return b.dim(value).convert(b.getF64Type()); }

  /// How often each element is repeated, if that is all that happens. Otherwise 0.
  Dim wholeRepeats(const Dim &extent, const ResizedAxis &target) const {
    Dim times = exactDiv(target.size, extent).value_or(0);
    if (!times.isStatic() || target.regionStart ||
        (target.scale != 0 && target.scale != static_cast<double>(times.constant())))
      return 0;
    bool centres = coordinates.contains("half_pixel") && coordinates != "tf_half_pixel_for_nn";
    bool repeats = centres ? rounding.starts_with("round")
                           : coordinates != "align_corners" && rounding == "floor";
    return (mode == "nearest" && repeats) || (times == 1 && coordinates != "tf_half_pixel_for_nn")
               ? times
               : 0;
  }

  /// Where in the input each element of the result lies.
  Tensor sourceOf(const Dim &extent, const ResizedAxis &target) {
    Tensor place = b.iota({target.size}, 0).convert(b.getF64Type());
    auto unscaled = [&](Tensor y) {
      return target.scale != 0 ? y / target.scale : y * real(extent) / real(target.size);
    };
    Tensor isSingle = equal(real(target.size), 1);
    Tensor stretched = place * real(extent - 1) / real(max(target.size - 1, 1));
    if (coordinates == "asymmetric")
      return unscaled(place);
    if (coordinates == "align_corners")
      return stretched;
    if (coordinates == "tf_crop_and_resize")
      return select(isSingle, real(extent - 1) / 2, stretched) *
                 (target.regionEnd - target.regionStart) +
             target.regionStart * real(extent - 1);
    Tensor centre = unscaled(place + 0.5);
    if (coordinates == "tf_half_pixel_for_nn")
      return centre;
    if (coordinates == "half_pixel_symmetric")
      centre = centre + (real(extent) - unscaled(real(target.size))) / 2;
    return coordinates == "pytorch_half_pixel" ? select(isSingle, 0, centre - 0.5) : centre - 0.5;
  }

  Tensor nearest(Tensor source, const ResizedAxis &target) const {
    // Before opset 11, ONNX Runtime rounds up when it shrinks.
    bool up = rounding == "ceil" || (n.opset() < 11 && target.scale < 1);
    if (rounding.starts_with("round")) {
      up = rounding == "round_prefer_floor";
      source = source + (up ? -0.5 : 0.5);
    }
    return unary(up ? UnaryKind::Ceil : UnaryKind::Floor, source).convert(b.getI64Type());
  }

  Tensor interpolate(Tensor x, Tensor source, const ResizedAxis &target) {
    Dim extent = x.extent(target.axis);
    Dim radius = mode == "cubic" ? 2 : 1;
    // Antialiasing widens the filter as much as the axis shrinks.
    Tensor narrowing = b.scalar(1, b.getF64Type());
    if (n.flag("antialias")) {
      narrowing = minimum(narrowing, target.scale != 0 ? Operand(target.scale)
                                                       : real(target.size) / real(extent));
      radius = target.scale != 0
                   ? static_cast<int64_t>(std::ceil(static_cast<double>(radius.constant()) /
                                                    std::min(target.scale, 1.0)))
                   : max(ceilDiv(radius * extent, max(target.size, 1)), radius);
    }
    Shape taps = {2 * radius, target.size};
    Tensor place = floor(source) + b.iota(taps, 0).convert(b.getF64Type()) - real(radius - 1);
    Tensor distance = (place - source) * narrowing;
    Tensor weights = mode == "cubic" ? cubicWeight(distance, n.real("cubic_coeff_a", -0.75))
                                     : linearWeight(distance);
    if (n.flag("exclude_outside"))
      weights = select((place >= 0) & (place < real(extent)), weights, 0);
    if (n.flag("exclude_outside") || n.flag("antialias")) {
      Tensor total = weights.sum(Axes{0});
      weights = weights / select(equal(total, 0), 1, total);
    }
    // The gather repeats the edge, since it clamps its indices.
    Tensor samples = take(x, place.convert(b.getI64Type()), target.axis);
    return (samples *
            weights.convert(x.element()).broadcast(samples.shape(), {target.axis, target.axis + 1}))
        .sum(target.axis);
  }

  Node &n;
  Builder &b;
  StringRef mode;
  StringRef coordinates = "asymmetric";
  StringRef rounding = "floor";
};

Results resize(Node &n) { return Resizer(n).resize(n.input(0)); }

} // namespace

OpRows resizeOps() { return {{"Resize", 10, 4, resize}, {"Upsample", 7, 2, resize}}; }

} // namespace gradc::importer
