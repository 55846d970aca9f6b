#include "dialects/plan/Ops.h"

using namespace mlir;
using gradc::graph::parseDims;
using gradc::graph::printDims;

#include "dialects/plan/Dialect.cpp.inc"
#include "dialects/plan/Enums.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "dialects/plan/Types.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/plan/Attributes.cpp.inc"
#define GET_OP_CLASSES
#include "dialects/plan/Ops.cpp.inc"

namespace gradc::plan {
namespace {

Axes staticParts(ShapeRef dims) {
  return llvm::map_to_vector<6>(
      dims, [](const Dim &dim) { return dim.asStatic().value_or(ShapedType::kDynamic); });
}

} // namespace

void PlanDialect::initialize() {
  addTypes<BufferType>();
  addAttributes<QuantizationAttr, ViewAttr>();
  addOperations<
#define GET_OP_LIST
#include "dialects/plan/Ops.cpp.inc"
      >();
}

ViewAttr ViewAttr::of(MLIRContext *context, ShapeRef extents, ShapeRef strides) {
  return get(context, graph::DimsAttr::get(context, extents),
             graph::DimsAttr::get(context, strides));
}

AffineMap ViewAttr::getAffineMap() const {
  return makeStridedLinearLayoutMap(staticParts(getStrides()), 0, getContext());
}

void ViewAttr::print(AsmPrinter &printer) const {
  printer << "<";
  printDims(printer, getExtents());
  printer << " by ";
  printDims(printer, getStrides());
  printer << ">";
}

Attribute ViewAttr::parse(AsmParser &parser, Type) {
  Shape extents;
  Shape strides;
  if (parser.parseLess() || parseDims(parser, extents) || parser.parseKeyword("by") ||
      parseDims(parser, strides) || parser.parseGreater())
    return {};
  return of(parser.getContext(), extents, strides);
}

LogicalResult KernelOp::verify() {
  for (Type type : getRegion().getArgumentTypes()) {
    auto memref = dyn_cast<MemRefType>(type);
    auto view = memref ? dyn_cast<ViewAttr>(memref.getLayout()) : ViewAttr();
    if (!view || memref != viewType(view.getExtents(), view.getStrides(), memref.getElementType()))
      return emitOpError("takes only memrefs with a #plan.view of their shape, not ") << type;
  }
  if ((getKind() == KernelKind::Elementwise) && !getReduced().empty())
    return emitOpError("is elementwise, so it cannot have reduced loops");
  using enum KernelKind;
  if (getChunks() &&
      (!llvm::is_contained({Reduction, Sequential, Sort}, getKind()) || getReduced().empty()))
    return emitOpError("has chunks, which only a reduction, a scan or a sort may have");
  return success();
}

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto kernel = symbols.lookupNearestSymbolFrom<KernelOp>(*this, getKernelAttr());
  if (!kernel)
    return emitOpError("names no kernel: ") << getKernelAttr();
  if (kernel.getRegion().getNumArguments() != getBuffers().size())
    return emitOpError("needs one buffer for each argument of ") << getKernelAttr();
  return success();
}

LogicalResult LoopOp::verify() {
  Region &body = getRegion();
  if (getTripCount().size() != 1 || body.getNumArguments() != 1 ||
      !body.getArgument(0).getType().isInteger(64))
    return emitOpError("needs one trip count and one i64 index");
  return success();
}

MemRefType viewType(ShapeRef extents, ShapeRef strides, Type element) {
  return MemRefType::get(staticParts(extents), element,
                         ViewAttr::of(element.getContext(), extents, strides));
}

ViewAttr viewOf(Value memref) {
  return cast<ViewAttr>(cast<MemRefType>(memref.getType()).getLayout());
}

bool isWritten(Value argument) {
  // The workspace of a chunked kernel has no use in its body.
  return argument.use_empty() || llvm::any_of(argument.getUsers(), [&](Operation *user) {
           return hasEffect<MemoryEffects::Write>(user, argument);
         });
}

Operation *memoryBehind(Value address) {
  while (auto offset = address.getDefiningOp<OffsetOp>())
    address = offset.getBase();
  return address.getDefiningOp();
}

Shape loopsOf(KernelOp kernel) {
  Shape loops(kernel.getParallel());
  llvm::append_range(loops, kernel.getReduced());
  return loops;
}

Shape denseStrides(ShapeRef shape, AxesRef order) {
  Shape strides(shape.size());
  Dim stride = 1;
  for (int64_t axis : llvm::reverse(order)) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

Axes channelsLast(int64_t rank) {
  Axes order = graph::otherAxes(1, rank);
  order.push_back(1);
  return order;
}

TilesOp parallelTilesAround(Operation *op) {
  TilesOp outermost;
  while ((op = op->getParentOfType<TilesOp>()))
    if (cast<TilesOp>(op).getParallel())
      outermost = cast<TilesOp>(op);
  return outermost;
}

int64_t tensorCountOf(HostOp op) {
  return static_cast<int64_t>(op.getInputCount() + op.getOutputCount()) *
         (op.getBackward() ? 2 : 1);
}

Dim storedRowsOf(graph::DeclareOp parameter) {
  // No flag can spell a name that starts with a null, so it is not one of the model's.
  return Dim::symbol(std::string(1, '\0') + parameter.getName().str(), 0,
                     parameter.getType().getDimSize(0));
}

Axes storageOrderOf(graph::DeclareOp declaration) {
  std::optional<AxesRef> order = declaration.getStorageOrder();
  return order ? Axes(*order) : graph::allAxes(declaration.getType().getRank());
}

} // namespace gradc::plan
