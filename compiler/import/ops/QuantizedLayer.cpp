// The QLinear ops of ONNX Runtime. Each is its float op between a dequantisation and a
// quantisation.
#include "compiler/import/ops/Common.h"
#include "compiler/import/ops/Pooling.h"
#include "compiler/import/ops/Twins.h"

using namespace mlir;

namespace gradc::importer {
namespace {

/// An input that is followed by its scale and its zero point.
Tensor operand(Node &n, size_t input) {
  return dequantized(n, n.input(input), input + 1, input + 2);
}

template <Tensor (*Function)(Node &, Tensor)>
Results ofOne(Node &n) {
  return requantized(n, Function(n, operand(n, 0)), 3, 4, n.input(0).element());
}

template <BinaryKind Kind>
Results ofTwo(Node &n) {
  Tensors x = n.broadcast({operand(n, 0), operand(n, 3)});
  return requantized(n, binary(Kind, x[0], x[1]), 6, 7, n.input(0).element());
}

Tensor sigmoid(Node &, Tensor x) { return activation(Activation::Sigmoid, x); }
Tensor leakyRelu(Node &n, Tensor x) { return select(x > 0, x, x * n.real("alpha", 0.01)); }

/// `opset` is that of the Softmax that it replaced. Before 13, that takes all axes from `axis` on.
Tensor softmaxOf(Node &n, Tensor x) {
  int64_t axis = n.axis(x.rank(), -1);
  if (n.integer("opset") >= 13)
    return softmax(x, axis);
  Shape shape = x.shape();
  Shape rows = joined(ShapeRef(shape).take_front(axis), product(ShapeRef(shape).drop_front(axis)));
  return softmax(x.reshape(rows), axis).reshape(shape);
}

Tensor keptMean(Tensor x, AxesRef axes) {
  Shape shape = x.shape();
  for (int64_t axis : axes)
    shape[axis] = 1;
  return x.mean(axes).reshape(shape);
}

Tensor reduceMean(Node &n, Tensor x) {
  Axes axes = normalizeAxes(n.integers("axes"), x.rank());
  if (axes.empty())
    axes = allAxes(x.rank());
  return n.flag("keepdims", true) ? keptMean(x, axes) : x.mean(axes);
}

Tensor globalAverage(Node &, Tensor x) { return keptMean(x, axesFrom(2, x.rank())); }

template <Tensor (*Pool)(Node &, Tensor)>
Tensor pooled(Node &n, Tensor x) {
  int64_t rank = n.input(0, 3, maxRank).rank();
  int64_t channels = n.flag("channels_last") ? rank - 1 : 1;
  return Pool(n, x.moveAxis(channels, 1)).moveAxis(1, channels);
}

Results concatenation(Node &n) {
  Tensor first = n.input(2);
  int64_t axis = normalizeAxis(n.integer("axis"), first.rank());
  Tensors parts;
  for (size_t input = 2; input < n.record.inputs.size(); input += 3) {
    Dim extent = n.input(input, first.rank(), first.rank()).extent(axis);
    parts.push_back(
        n.fit(operand(n, input), withExtent(first.shape(), axis, extent), n.describeInput(input)));
  }
  return requantized(n, concat(parts, axis), 0, 1, first.element());
}

Results where(Node &n) {
  Tensors x = n.broadcast({n.input(0), operand(n, 1), operand(n, 4)});
  return requantized(n, select(x[0], x[1], x[2]), 7, 8, n.input(1).element());
}

} // namespace

OpRows quantizedLayerOps() {
  return {
      {"QLinearAdd", 1, 8, ofTwo<BinaryKind::Add>, microsoft},
      {"QLinearAveragePool", 1, 5, ofOne<pooled<averagePool>>, microsoft},
      {"QLinearConcat", 1, variadic, concatenation, microsoft},
      {"QLinearGlobalAveragePool", 1, 5, ofOne<pooled<globalAverage>>, microsoft},
      {"QLinearLeakyRelu", 1, 5, ofOne<leakyRelu>, microsoft},
      {"QLinearMul", 1, 8, ofTwo<BinaryKind::Mul>, microsoft},
      {"QLinearReduceMean", 1, 5, ofOne<reduceMean>, microsoft},
      {"QLinearSigmoid", 1, 5, ofOne<sigmoid>, microsoft},
      {"QLinearSoftmax", 1, 5, ofOne<softmaxOf>, microsoft},
      {"QLinearWhere", 1, 9, where, microsoft},
  };
}

} // namespace gradc::importer
