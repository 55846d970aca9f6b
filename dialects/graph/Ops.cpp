#include "dialects/graph/Ops.h"

#include "dialects/graph/OpKinds.h"

#include <llvm/ADT/StringExtras.h>

using namespace mlir;

/// Written out because the generated storage would not own its expressions.
struct gradc::graph::detail::DimsAttrStorage : AttributeStorage {
  using KeyTy = ShapeRef;

  explicit DimsAttrStorage(ShapeRef dims) : dims(dims) {}
  bool operator==(ShapeRef key) const { return ShapeRef(dims) == key; }
  static DimsAttrStorage *construct(AttributeStorageAllocator &allocator, ShapeRef key) {
    return new (allocator.allocate<DimsAttrStorage>()) DimsAttrStorage(key);
  }

  Shape dims;
};

#include "dialects/graph/Dialect.cpp.inc"
#include "dialects/graph/Enums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/graph/Attributes.cpp.inc"
#define GET_OP_CLASSES
#include "dialects/graph/Ops.cpp.inc"

namespace gradc::graph {
namespace {

/// Names an encoding after its dimensions, so that types read as `tensor<?x8xf32, #batch>`.
struct DimsAliases : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(Attribute attribute, raw_ostream &name) const override {
    auto dims = dyn_cast<DimsAttr>(attribute);
    if (!dims)
      return AliasResult::NoAlias;
    llvm::interleave(
        dims.getDims(), name,
        [&](const Dim &dim) {
          const DimAtom *symbol = dim.asSymbol();
          StringRef own = symbol ? StringRef(symbol->name).ltrim(DimAtom::computedMark) : "";
          bool plain = llvm::all_of(own, [](char c) { return llvm::isAlpha(c) || c == '_'; });
          name << (plain && !own.empty() ? own : "dim");
        },
        "_");
    return dims.getDims().empty() ? AliasResult::NoAlias : AliasResult::OverridableAlias;
  }
};

} // namespace

ShapeRef DimsAttr::getDims() const { return getImpl()->dims; }

void GraphDialect::initialize() {
  addAttributes<DimsAttr>();
  addOperations<
#define GET_OP_LIST
#include "dialects/graph/Ops.cpp.inc"
      >();
  addInterfaces<DimsAliases>();
}

LogicalResult reportErrors(Operation *op, function_ref<void()> body) {
  try {
    body();
    return success();
  } catch (const Error &error) {
    return emitError(op->getLoc(), error.what());
  }
}

SmallVector<DeclareOp> declarationsOf(ModuleOp module, Slot slot) {
  return llvm::filter_to_vector(module.getOps<DeclareOp>(),
                                [&](DeclareOp op) { return op.getSlot() == slot; });
}

ConvTensors convTensors(ConvOp op) {
  if (op.getForm() == ConvForm::Output)
    return {op.getLhs(), op.getRhs(), op};
  if (op.getForm() == ConvForm::Input)
    return {op, op.getRhs(), op.getLhs()};
  return {op.getLhs(), op, op.getRhs()};
}

double multiplyAddsOf(ContractOp op) {
  auto terms = static_cast<double>(maxElements(shapeOf(op)));
  for (auto [loop, extent] : llvm::zip_equal(op.getLhsLoops(), shapeOf(op.getLhs())))
    if (loop >= rankOf(op))
      terms *= static_cast<double>(extent.upper());
  return terms;
}

std::string describeNode(Operation *op) {
  auto named = op->getLoc()->findInstanceOf<NameLoc>();
  return named ? "node '" + named.getName().str() + "'" : "a node";
}

TypedAttr splatValue(Value tensor) {
  auto constant = beforeViews(tensor).getDefiningOp<ConstantOp>();
  if (!constant || !constant.getValue().isSplat() || constant.getValue().empty())
    return {};
  return cast<TypedAttr>(constant.getValue().getSplatValue<Attribute>());
}

} // namespace gradc::graph
