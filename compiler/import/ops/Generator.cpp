// Ops that make a tensor from shapes and numbers.
#include "compiler/import/ops/Common.h"
#include "compiler/import/translate/Translator.h"

using namespace mlir;

namespace gradc::importer {
namespace {

Results shapeOp(Node &n) {
  Shape shape = n.input(0).shape();
  int64_t rank = std::ssize(shape);
  auto place = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  Tensors extents;
  for (int64_t axis : axesFrom(place(n.integer("start", 0)), place(n.integer("end", rank))))
    extents.push_back(n.b.dim(shape[axis]));
  return extents.empty() ? n.b.splat({Dim(0)}, 0, n.b.getI64Type()) : stack(extents, 0);
}

Results constantOfShape(Node &n) {
  Tensor value = n.b.scalar(0, n.b.getF32Type());
  if (const AttributeRecord *attribute = n.record.attribute("value")) {
    expect(attribute->tensor && attribute->tensor->elements() == 1,
           "the attribute 'value' must be a tensor with one element");
    value = n.facts.simplify(n.translator.literal(*attribute->tensor).reshape({}));
  }
  value = value.broadcast(n.boundedDims(0), {});
  refuseAbsurdShape(value.shape());
  return value;
}

Dim rangeLength(Node &n) {
  Tensor start = n.scalarInput(0);
  if (start.isFloat() &&
      llvm::all_of(n.inputs(), [&](Tensor x) { return n.facts.isConstant(x); })) {
    double length = std::ceil((n.knownReals(1)[0] - n.knownReals(0)[0]) / n.knownReals(2)[0]);
    expect(length <= maxTensorElements, "its step is 0 or its length absurd");
    return static_cast<int64_t>(std::max(length, 0.0));
  }
  return max(ceilDiv(n.knownDim(1) - n.knownDim(0), n.knownDim(2)), 0);
}

Results range(Node &n) {
  Tensor start = widened(n.scalarInput(0));
  Tensor step = widened(n.scalarInput(2));
  n.scalarInput(1);
  Tensor values = n.b.iota({rangeLength(n)}, 0).convert(start.element());
  if (n.facts.uniform(step) != 1)
    values = values * step;
  if (n.facts.uniform(start) != 0)
    values = values + start;
  return values.convert(n.input(0).element());
}

Results eyeLike(Node &n) {
  Tensor x = n.input(0, 2, 2);
  Tensor offset = n.b.iota(x.shape(), 1) - n.b.iota(x.shape(), 0);
  return equal(offset, n.b.dim(n.integer("k", 0))).convert(n.type("dtype", x.element()));
}

Results oneHot(Node &n) {
  Tensor indices = n.input(0).convert(n.b.getI64Type());
  Dim depth = n.knownDim(1);
  Tensor values = n.shapedInput(2, {2});
  int64_t axis = n.axis(indices.rank() + 1, -1);
  Shape shape = withExtent(unsqueeze(indices, axis).shape(), axis, depth);
  Tensor wrapped = select(indices < 0, indices + n.b.dim(depth), indices);
  return select(equal(wrapped.unreduce(shape, axis), n.b.iota(shape, axis)), pick(values, 0, 1),
                pick(values, 0, 0));
}

} // namespace

OpRows generatorOps() {
  return {
      {"ConstantOfShape", 9, 1, constantOfShape},
      {"EyeLike", 9, 1, eyeLike},
      {"OneHot", 9, 3, oneHot},
      {"Range", 11, 3, range},
      {"Shape", 1, 1, shapeOp},
      {"Size", 1, 1, [](Node &n) -> Results { return n.b.dim(product(n.input(0).shape())); }},
  };
}

} // namespace gradc::importer
