// Winograd's convolution evaluates a tile of the input and the filter as polynomials at some
// points, multiplies there, and interpolates. Each of the three is a contraction.
#include "dialects/graph/Builder.h"
#include "passes/plan/Passes.h"

using namespace mlir;
using namespace gradc::graph;

namespace gradc::plan {

#define GEN_PASS_DEF_WINOGRAD
#include "passes/plan/Passes.h.inc"

namespace {

constexpr int64_t taps = 3;
using Matrix = std::vector<std::vector<double>>;

/// The finite points for tiles of 2 or 4 outputs. The usual 1 and 2 would round twice as badly.
std::vector<double> pointsFor(int64_t outputs) {
  if (outputs == 2)
    return {0, 1, -1};
  return {0, 2.0 / 3, -2.0 / 3, 1.5, -1.5};
}

/// A row for each point, and one for infinity: the powers that evaluate a polynomial there.
Matrix evaluation(ArrayRef<double> points, int64_t coefficients) {
  Matrix rows(points.size() + 1, std::vector<double>(coefficients));
  for (auto [point, row] : llvm::zip(points, rows))
    for (auto [power, entry] : llvm::enumerate(row))
      entry = std::pow(point, power);
  rows.back().back() = 1;
  return rows;
}

/// The same rows: the coefficients of the polynomial that is 1 at that point and 0 at the others.
Matrix interpolation(ArrayRef<double> points) {
  Matrix rows(points.size() + 1, std::vector<double>(points.size() + 1));
  for (auto [own, row] : llvm::enumerate(rows)) {
    row[0] = 1;
    for (auto [other, root] : llvm::enumerate(points)) {
      if (other == own)
        continue;
      double divisor = own < points.size() ? points[own] - root : 1;
      for (double lower = 0; double &entry : row)
        entry = (std::exchange(lower, entry) - root * entry) / divisor;
    }
  }
  return rows;
}

/// A matrix along both axes of a tile, as [point, row, column] or with the point last.
Tensor onSquares(graph::Builder &b, const Matrix &matrix, bool pointLast) {
  int64_t points = std::ssize(matrix);
  int64_t side = std::ssize(matrix.front());
  std::vector<float> entries(points * points * side * side);
  for (int64_t point = 0; point < points * points; ++point)
    for (int64_t place = 0; place < side * side; ++place)
      entries[pointLast ? (place * points * points) + point : (point * side * side) + place] =
          static_cast<float>(matrix[point / points][place / side] *
                             matrix[point % points][place % side]);
  Axes shape = pointLast ? Axes{side, side, points * points} : Axes{points * points, side, side};
  return b.constant(
      DenseElementsAttr::get(RankedTensorType::get(shape, b.getF32Type()), ArrayRef(entries)));
}

/// The outputs along each side of the cheapest tile, or 0 if the direct way is as good.
int64_t chooseSide(ShapeRef output, int64_t inputChannels) {
  // In multiply-adds: one of a transform's short sums, and an element's trip through memory.
  constexpr double shortSum = 1.5;
  constexpr double trip = 20;
  constexpr double margin = 0.85;
  auto count = [](const Dim &extent) { return static_cast<double>(extent.upper()); };
  auto in = static_cast<double>(inputChannels);
  double out = count(output[1]);
  double least = margin * count(product(output)) * in * taps * taps;
  int64_t best = 0;
  for (int64_t side : {2, 4}) {
    auto points = static_cast<double>((side + 2) * (side + 2));
    double tiles = count(output[0] * ceilDiv(output[2], side) * ceilDiv(output[3], side));
    double perTile = (in * out) + (in * (points * shortSum + trip)) +
                     (out * (static_cast<double>(side * side) * shortSum + trip));
    double cost = points * (tiles * perTile + in * out * (taps * taps * shortSum + 2 * trip));
    if (cost < least) {
      least = cost;
      best = side;
    }
  }
  return best;
}

class TiledConvolution {
public:
  TiledConvolution(graph::Builder &b, ShapeRef output, int64_t side)
      : b(b), output(output), side(side), points(pointsFor(side)),
        tiles{ceilDiv(output[2], side), ceilDiv(output[3], side)} {}

  /// Going backwards, the filter's two kinds of channels change places.
  Tensor convolve(Tensor input, Tensor filter, bool backwards, ShapeRef pads) const {
    auto [first, second] = backwards ? std::pair(In, Out) : std::pair(Out, In);
    Axes ofWeights = {Point, second, first};
    Tensor weights = contract(onSquares(b, evaluation(points, taps), false), {Point, Row, Column},
                              filter, {first, second, Row, Column}, ofWeights);
    Tensor products = contract(transform(input, interpolation(points), pads, perTile(In)),
                               perTile(In), weights, ofWeights, perTile(Out));
    return contract(onSquares(b, evaluation(points, side), true), {Row, Column, Point}, products,
                    perTile(Out), {Sample, Down, Row, Across, Column, Out})
        .reshape({output[0], tiles[0] * side, tiles[1] * side, output[1]})
        .moveAxis(3, 1)
        .slice(output, Shape(4), Axes(4, 1));
  }

  Tensor filterGradient(Tensor input, Tensor gradient, ShapeRef pads) const {
    // In another order than the forward pass has, which also keeps that large tensor from being
    // saved for this.
    Axes byPoint = {Point, Sample, Down, Across, In};
    Tensor sums = contract(transform(input, interpolation(points), pads, byPoint), byPoint,
                           transform(gradient, evaluation(points, side), Shape(2), perTile(In)),
                           perTile(Out), {Point, In, Out});
    return contract(onSquares(b, evaluation(points, taps), true), {Row, Column, Point}, sums,
                    {Point, In, Out}, {Row, Column, In, Out})
        .transpose({3, 2, 0, 1});
  }

private:
  enum Letter : uint8_t { Sample, Down, Across, Point, In, Out, Row, Column };

  static Axes perTile(Letter channel) { return {Sample, Down, Across, Point, channel}; }

  Tensor transform(Tensor x, const Matrix &matrix, ShapeRef pads, AxesRef order) const {
    Tensor windows = x.paddedWindows(tiles, Shape(2, std::ssize(matrix.front())),
                                     {Axes(2, side), Axes(2, 1), Shape(pads)});
    return contract(onSquares(b, matrix, false), {Point, Row, Column}, windows,
                    {Sample, In, Down, Across, Row, Column}, order);
  }

  graph::Builder &b;
  ShapeRef output;
  int64_t side;
  std::vector<double> points;
  Shape tiles;
};

/// Null if it does not apply, or does not pay.
Tensor rewrite(ConvOp op, graph::Builder &b) {
  ConvTensors tensors = convTensors(op);
  Shape filter = shapeOf(tensors.filter);
  WindowGeometry geometry = geometryOf(op);
  if (!elementOf(op).isF32() || op.getGroups() != 1 || geometry.strides != Axes(2, 1) ||
      geometry.dilations != Axes(2, 1) || filter[2] != taps || filter[3] != taps)
    return {};
  bool backwards = op.getForm() == ConvForm::Input;
  Shape output = shapeOf(backwards ? tensors.input : tensors.output);
  int64_t side = chooseSide(output, filter[backwards ? 0 : 1].upper());
  if (side == 0)
    return {};

  TiledConvolution tiled(b, output, side);
  if (op.getForm() == ConvForm::Filter)
    return tiled.filterGradient(b(tensors.input), b(tensors.output), geometry.pads);
  if (!backwards)
    return tiled.convolve(b(tensors.input), b(tensors.filter), backwards, geometry.pads);
  for (Dim &pad : geometry.pads)
    pad = taps - 1 - pad;
  return tiled.convolve(b(tensors.output), b(tensors.filter).flip({2, 3}), backwards,
                        geometry.pads);
}

struct Winograd : impl::WinogradBase<Winograd> {
  void runOnOperation() override {
    getOperation().walk([&](ConvOp op) {
      graph::Builder b(op.getLoc(), op);
      Tensor result;
      if (failed(reportErrors(op, [&] { result = rewrite(op, b); })))
        return signalPassFailure();
      if (result) {
        op.replaceAllUsesWith(result.value());
        op.erase();
      }
    });
  }
};

} // namespace
} // namespace gradc::plan
