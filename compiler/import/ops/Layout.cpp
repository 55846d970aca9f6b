// Ops that rearrange or repeat a whole tensor.
#include "compiler/import/ops/Common.h"

using namespace mlir;

namespace gradc::importer {
namespace {

Results reshape(Node &n) {
  Tensor x = n.input(0);
  Shape shape = n.knownDims(1);
  expect(std::ssize(shape) <= maxRank, "the new shape has too many axes");
  std::string problem = "cannot reshape " + toString(x.shape()) + " to " + toString(shape);
  for (auto [axis, extent] : llvm::enumerate(shape)) {
    expect(extent.upper() >= -1, problem);
    if (extent == 0 && !n.flag("allowzero"))
      extent = x.extent(static_cast<int64_t>(axis));
  }
  expect(llvm::count(shape, Dim(-1)) <= 1, problem);
  if (Dim *inferred = llvm::find(shape, Dim(-1)); inferred != shape.end()) {
    // Equal extents cancel first, which keeps the quotient short.
    Shape rest = x.shape();
    Dim divisor = 1;
    for (const Dim &extent : shape) {
      if (Dim *same = llvm::find(rest, extent); same != rest.end())
        rest.erase(same);
      else if (extent != -1)
        divisor *= extent;
    }
    *inferred = n.divide(product(rest), divisor, problem);
  } else {
    n.equate(product(x.shape()), product(shape), problem + ": the numbers of elements");
  }
  return x.reshape(shape);
}

Results flatten(Node &n) {
  Tensor x = n.input(0);
  int64_t axis = n.integer("axis", 1) == x.rank() ? x.rank() : n.axis(x.rank(), 1);
  Shape shape = x.shape();
  return x.reshape(
      {product(ShapeRef(shape).take_front(axis)), product(ShapeRef(shape).drop_front(axis))});
}

Results squeeze(Node &n) {
  Tensor x = n.input(0);
  Axes axes = normalizeAxes(n.integersOrInput("axes", 1), x.rank());
  for (int64_t axis : axes)
    n.equate(x.extent(axis), 1, "the extent of axis " + Twine(axis) + " and 1");
  if (axes.empty())
    axes = llvm::filter_to_vector<6>(allAxes(x.rank()),
                                     [&](int64_t axis) { return x.extent(axis) == 1; });
  return x.reshape(extentsAt(x.shape(), otherAxes(axes, x.rank())));
}

Results unsqueezeOp(Node &n) {
  Tensor x = n.input(0);
  expect(n.hasInput(1) || n.has("axes"), "its axes are missing");
  Axes axes = n.integersOrInput("axes", 1);
  int64_t rank = x.rank() + std::ssize(axes);
  axes = normalizeAxes(axes, rank);
  Shape shape(rank, Dim(1));
  for (auto [axis, extent] : llvm::zip(otherAxes(axes, rank), x.shape()))
    shape[axis] = extent;
  return x.reshape(shape);
}

Results transpose(Node &n) {
  Tensor x = n.input(0);
  Axes order = normalizeAxes(n.integers("perm"), x.rank());
  return x.transpose(order.empty() ? Axes(llvm::reverse(allAxes(x.rank()))) : order);
}

Results expand(Node &n) {
  Tensor x = n.input(0);
  return n.stretch(x, n.commonShape(n.boundedDims(1), x.shape()));
}

Results tile(Node &n) {
  Tensor x = n.input(0);
  Shape repeats = n.knownDims(1);
  expect(std::ssize(repeats) == x.rank(), "it needs a count for each axis");
  Shape spread;
  Shape result;
  Axes own;
  for (auto [times, extent] : llvm::zip(repeats, x.shape())) {
    if (times != 1)
      spread.push_back(times);
    own.push_back(std::ssize(spread));
    spread.push_back(extent);
    result.push_back(times * extent);
  }
  return x.broadcast(spread, own).reshape(result);
}

Results concatOp(Node &n) {
  int64_t axis = normalizeAxis(n.integer("axis"), n.input(0).rank());
  Tensors parts = n.inputs();
  // PyTorch lets an empty vector stand for an empty tensor of any rank.
  Tensors filled =
      llvm::filter_to_vector(parts, [&](Tensor part) { return part.shape() != Shape{0}; });
  if (!filled.empty())
    parts = filled;
  Shape shape = parts[0].shape();
  for (Tensor &part : parts)
    part = n.fit(part, withExtent(shape, axis, part.extent(axis)), "a joined tensor");
  filled = llvm::filter_to_vector(parts, [&](Tensor part) { return part.extent(axis) != 0; });
  return concat(filled.empty() ? parts : filled, axis);
}

bool blocksComeFirst(Node &n) { return n.choice("mode", {"DCR", "CRD"}) == "DCR"; }

Results depthToSpace(Node &n) {
  Tensor x = n.input(0, 4, 4);
  Shape s = x.shape();
  int64_t block = n.positive("blocksize");
  Dim depth = n.divide(s[1], block * block, "the channels");
  x = blocksComeFirst(n)
          ? x.reshape({s[0], block, block, depth, s[2], s[3]}).transpose({0, 3, 4, 1, 5, 2})
          : x.reshape({s[0], depth, block, block, s[2], s[3]}).transpose({0, 1, 4, 2, 5, 3});
  return x.reshape({s[0], depth, s[2] * block, s[3] * block});
}

Results spaceToDepth(Node &n) {
  Tensor x = n.input(0, 4, 4);
  Shape s = x.shape();
  int64_t block = n.positive("blocksize");
  Dim height = n.divide(s[2], block, "the height");
  Dim width = n.divide(s[3], block, "the width");
  return x.reshape({s[0], s[1], height, block, width, block})
      .transpose(blocksComeFirst(n) ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4})
      .reshape({s[0], s[1] * block * block, height, width});
}

Results trilu(Node &n) {
  Tensor x = n.input(0, 2, maxRank);
  Shape matrix = {x.extent(x.rank() - 2), x.extent(x.rank() - 1)};
  Tensor k = n.hasInput(1) ? n.scalarInput(1) : n.b.dim(0);
  Tensor offset = n.b.iota(matrix, 1) - n.b.iota(matrix, 0);
  return select(n.flag("upper", true) ? offset >= k : offset <= k, x, 0);
}

} // namespace

OpRows layoutOps() {
  return {
      {"Concat", 4, variadic, concatOp}, {"DepthToSpace", 1, 1, depthToSpace},
      {"Expand", 8, 2, expand},          {"Flatten", 1, 1, flatten},
      {"Reshape", 5, 2, reshape},        {"SpaceToDepth", 1, 1, spaceToDepth},
      {"Squeeze", 1, 2, squeeze},        {"Tile", 6, 2, tile},
      {"Transpose", 1, 1, transpose},    {"Trilu", 14, 2, trilu},
      {"Unsqueeze", 1, 2, unsqueezeOp},
  };
}

} // namespace gradc::importer
