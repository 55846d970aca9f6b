// Pooling.
#include "compiler/import/ops/Pooling.h"

#include "compiler/import/ops/Common.h"

using namespace mlir;

namespace gradc::importer {
namespace {

struct Pooling : Windows {
  explicit Pooling(Node &n) : Pooling(n, n.input(0, 3, maxRank)) {}
  Pooling(Node &n, Tensor x) : x(x), kernel(n.integers("kernel_shape", x.rank() - 2, 0, 1)) {
    static_cast<Windows &>(*this) = windowsOf(n, spatial(x), Shape(kernel.begin(), kernel.end()));
  }

  Tensor reduce(Combiner kind, Tensor values) const {
    return values.windowReduce(kind, positions, kernel, geometry);
  }

  Tensor x;
  Axes kernel;
};

/// The place in the input of each window's first largest element.
Tensor maxIndices(Node &n, const Pooling &pool, Tensor largest) {
  Shape shape = pool.x.shape();
  Axes order = allAxes(pool.x.rank());
  if (n.flag("storage_order"))
    std::reverse(order.begin() + 2, order.end());
  Tensor values = pool.x.paddedWindows(pool.positions, pool.taps, pool.geometry);
  Tensor places = n.b.linearIndex(shape, order)
                      .paddedWindows(pool.positions, pool.taps, pool.geometry, n.b.dim(-1));
  Axes taps = axesFrom(largest.rank(), values.rank());
  Tensor hit =
      (places >= 0) & (equal(values, largest.unreduce(values.shape(), taps)) | isNan(values));
  Tensor tap = n.b.linearIndex(values.shape(), taps);
  Tensor first = select(hit, tap, n.b.dim(INT64_MAX)).reduce(Combiner::Min, taps);
  return select(equal(tap, first.unreduce(values.shape(), taps)), places, -1)
      .reduce(Combiner::Max, taps);
}

Results maxPool(Node &n) {
  Pooling pool(n);
  Tensor largest = pool.reduce(Combiner::Max, pool.x);
  return {largest, n.wantsOutput(1) ? maxIndices(n, pool, largest) : Tensor()};
}

double order(Node &n) { return static_cast<double>(n.positive("p", 2)); }

Results lpPool(Node &n) {
  Pooling pool(n);
  Tensor sum = pool.reduce(Combiner::Sum, absPower(widened(n.floatInput(0)), order(n)));
  return root(sum, order(n)).convert(pool.x.element());
}

template <Tensor (*Reduce)(Node &, Tensor, AxesRef)>
Results globalPool(Node &n) {
  Tensor x = n.floatInput(0, 2);
  Shape shape = joined({x.extent(0), x.extent(1)}, Shape(x.rank() - 2, Dim(1)));
  return Reduce(n, x, axesFrom(2, x.rank())).convert(x.element()).reshape(shape);
}

Tensor average(Node &, Tensor x, AxesRef axes) { return widened(x).mean(axes); }
Tensor largest(Node &, Tensor x, AxesRef axes) { return x.reduce(Combiner::Max, axes); }
Tensor norm(Node &n, Tensor x, AxesRef axes) {
  return root(absPower(widened(x), order(n)).sum(axes), order(n));
}

Results maxUnpool(Node &n) {
  Tensor x = n.input(0, 3, maxRank);
  size_t rank = x.rank() - 2;
  Axes kernel = n.integers("kernel_shape", rank, 0, 1);
  Axes strides = n.integers("strides", rank, 1, 1);
  Axes pads = n.integers("pads", 2 * rank, 0, 0);
  Shape shape = x.shape();
  for (size_t i = 0; i < rank; ++i)
    shape[i + 2] = (shape[i + 2] - 1) * strides[i] + kernel[i] - pads[i] - pads[rank + i];
  if (n.hasInput(2))
    shape = n.knownDims(2);
  Tensor zeros = n.b.splat(shape, 0, x.element()).reshape({product(shape)});
  Tensor places = n.checkedIndices(n.fit(n.indexInput(1), x.shape(), n.describeInput(1)),
                                   product(shape), 1, false);
  return zeros.scatter(Combiner::Replace, x, places, {-1}).reshape(shape);
}

} // namespace

Tensor averagePool(Node &n, Tensor x) {
  Pooling pool(n, x);
  Tensor sum = pool.reduce(Combiner::Sum, widened(x));
  bool withPads = n.flag("count_include_pad");
  Tensor divisor = count(1, sum);
  for (auto [i, extent] : llvm::enumerate(spatial(x))) {
    const auto &[strides, dilations, pads] = pool.geometry;
    Dim first = withPads ? -pads[i] : 0;
    Dim end = withPads ? extent + pool.endPads[i] : extent;
    Dim lastTap =
        (pool.positions[i] - 1) * strides[i] + (pool.taps[i] - 1) * dilations[i] - pads[i];
    bool hangsOver = first != -pads[i] || (n.flag("ceil_mode") && !provablyLess(lastTap, end)) ||
                     (!withPads && pool.endPads[i] != 0);
    if (!hangsOver) {
      divisor = n.facts.simplify(divisor * count(pool.taps[i], sum));
      continue;
    }
    Shape grid = {pool.positions[i], pool.taps[i]};
    Tensor place = n.b.iota(grid, 0) * n.b.dim(strides[i]) +
                   n.b.iota(grid, 1) * n.b.dim(dilations[i]) - n.b.dim(pads[i]);
    Tensor counted =
        ((place >= n.b.dim(first)) & (place < n.b.dim(end))).convert(sum.element()).sum(Axes{1});
    divisor = divisor * counted.broadcast(pool.positions, static_cast<int64_t>(i));
  }
  return (sum / divisor).convert(x.element());
}

OpRows poolingOps() {
  return {
      {"AveragePool", 1, 1, [](Node &n) -> Results { return averagePool(n, n.floatInput(0, 3)); }},
      {"GlobalAveragePool", 1, 1, globalPool<average>},
      {"GlobalLpPool", 2, 1, globalPool<norm>},
      {"GlobalMaxPool", 1, 1, globalPool<largest>},
      {"LpPool", 2, 1, lpPool},
      {"MaxPool", 1, 1, maxPool},
      {"MaxUnpool", 9, 3, maxUnpool},
  };
}

} // namespace gradc::importer
