#include "codegen/cuda/LibraryCalls.h"

#include "codegen/Descriptor.h"
#include "dialects/plan/Matrices.h"

#include <gradc/abi.h>

using namespace mlir;
using gradc::graph::Dim;
using gradc::graph::ShapeRef;

namespace gradc::codegen::cuda {
namespace {

using AddressOf = function_ref<Value(Value)>;

int64_t bitsOf(Value memref) { return 8 * graph::byteWidth(graph::elementOf(memref)); }

/// A view of [batches, columns, rows], as a column-major BLAS sees it.
struct Matrices {
  explicit Matrices(Value memref) {
    plan::ViewAttr view = plan::viewOf(memref);
    ShapeRef extents = view.getExtents();
    ShapeRef strides = view.getStrides();
    std::optional<plan::MatrixLayout> found =
        plan::layoutOfMatrix(extents[2], strides[2], extents[1], strides[1]);
    if (!found)
      throw Error("a matrix of the shape " + toString(extents) +
                  " is too large for cuBLAS: compile with smaller dimensions");
    layout = *found;
    // The stride of a batch may not be zero, even for one matrix.
    batchStride =
        extents[0] == 1 ? layout.leading * extents[layout.transposed ? 2 : 1] : strides[0];
  }

  plan::MatrixLayout layout;
  Dim batchStride;
};

/// The BLAS computes the transpose of the result, so the operands change places.
Values fieldsOf(Code &code, plan::ProductOp op, AddressOf addressOf) {
  auto kernel = op->getParentOfType<plan::KernelOp>();
  std::array memrefs = {op.getReads()[1], op.getReads()[0], op.getWrites()[0]};
  std::array matrices = {Matrices(memrefs[0]), Matrices(memrefs[1]), Matrices(memrefs[2])};
  Values fields = {code(typeCode(graph::elementOf(memrefs[0]))), code(bitsOf(memrefs[0])),
                   code(matrices[0].layout.transposed), code(matrices[1].layout.transposed)};
  for (const Dim &extent : graph::extentsAt(loopsOf(kernel), {2, 1, 3, 0}))
    fields.push_back(code(code.count(extent)));
  for (Value memref : memrefs)
    fields.push_back(addressOf(memref));
  for (const Matrices &each : matrices)
    fields.push_back(code(max(code.dim(each.layout.leading), 1)));
  for (const Matrices &each : matrices)
    fields.push_back(code(code.dim(each.batchStride)));

  Int combination = op.getAccumulates() ? GRADC_ABI_ACCUMULATES : GRADC_ABI_REPLACES;
  if (std::optional<ShapeRef> adds = op.getAdds())
    combination =
        code.select(code.equal(code.dim(adds->front()), 0), GRADC_ABI_REPLACES, GRADC_ABI_ADDS);
  fields.append({code(bitsOf(memrefs[2])),
                 op.getReads().size() > 2 ? addressOf(op.getReads()[2]) : code(0),
                 code(combination)});
  static_assert(sizeof(gradc_abi_fused_product) == 20 * sizeof(int64_t));
  return fields;
}

Values fieldsOf(Code &code, plan::ConvolutionOp op, AddressOf addressOf) {
  Value result = op.getWrites()[0];
  Value first = op.getReads()[0];
  Value second = op.getReads()[1];
  // The output, the input and the filter, for each form.
  std::array tensors =
      std::array{std::array{result, first, second}, std::array{first, result, second},
                 std::array{second, first, result}}[static_cast<size_t>(op.getForm())];
  static_assert(static_cast<int>(graph::ConvForm::Filter) == GRADC_ABI_FILTER_FORM);
  Values fields = {code(typeCode(graph::elementOf(result))), code(bitsOf(result)),
                   code(static_cast<int64_t>(op.getForm())), code(std::ssize(op.getStrides()))};
  auto append = [&](ShapeRef values, size_t places) {
    for (size_t i = 0; i < places; ++i)
      fields.push_back(code(i < values.size() ? code.count(values[i]) : 0));
  };
  for (Value tensor : tensors)
    append(plan::viewOf(tensor).getExtents(), 5);
  for (Value tensor : tensors)
    fields.push_back(addressOf(tensor));
  for (const graph::Shape &list :
       {graph::Shape(op.getStrides()), graph::Shape(op.getDilations()), graph::Shape(op.getPads())})
    append(list, 3);
  if (op.getWrites().size() > 1)
    fields.append({addressOf(op.getWrites()[1]),
                   code(code.count(plan::viewOf(op.getWrites()[1]).getExtents()))});
  else
    fields.append(2, code(0));
  static_assert(sizeof(gradc_abi_convolution) == 33 * sizeof(int64_t));
  return fields;
}

} // namespace

std::optional<LibraryCall> libraryCallOf(Code &code, plan::KernelOp kernel, AddressOf addressOf) {
  if (auto product = plan::wholeOpOf<plan::ProductOp>(kernel))
    return LibraryCall{offsetof(gradc_abi_device, multiply_fused),
                       fieldsOf(code, product, addressOf)};
  if (auto convolution = plan::wholeOpOf<plan::ConvolutionOp>(kernel))
    return LibraryCall{offsetof(gradc_abi_device, convolve),
                       fieldsOf(code, convolution, addressOf)};
  return std::nullopt;
}

} // namespace gradc::codegen::cuda
