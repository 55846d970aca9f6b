// The part of the Translator that makes literals and parameters of stored and folded tensors.
#include "compiler/import/translate/Translator.h"

#include "compiler/import/roles/Roles.h"
#include "dialects/graph/OpKinds.h"
#include "dialects/graph/Roles.h"
#include "interpreter/Array.h"

using namespace mlir;

namespace gradc::importer {
namespace {

/// Up to this size a stored constant is a literal at first, so that it can take part in folding.
constexpr int64_t maxFoldableElements = 1 << 16;

Type typeOf(const StoredTensor &data, MLIRContext &context) {
  return tensorType(Shape(data.shape.begin(), data.shape.end()), elementType(data.type, context));
}

/// Whether it counts up from zero, as position ids do.
bool isIota(const StoredTensor &data) {
  if (data.type != DataType::Int64)
    return false;
  for (int64_t i = 0; i < data.elements(); ++i)
    if (std::memcmp(&data.bytes.data[i * sizeof i], &i, sizeof i) != 0)
      return false;
  return true;
}

SmallVector<Operation *> opsWithin(EntryOp entry) {
  SmallVector<Operation *> ops;
  entry.getRegion().walk([&](Operation *op) { ops.push_back(op); });
  return ops;
}

void eraseDeadOps(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
    if (isOpTriviallyDead(&op))
      op.erase();
    else
      for (Region &region : op.getRegions())
        eraseDeadOps(region.front());
  }
}

void describeRole(DeclareOp parameter, const ValueRecord &value, bool isHeld) {
  const TensorRole &own = value.role;
  Builder b(parameter.getLoc(), parameter.getContext());
  setText(parameter, role::kind, roleName(roleOf(value, isHeld)));
  setText(parameter, role::evidence, own.evidence);
  setText(parameter, role::author, own.author);
  setText(parameter, role::layout, layoutName(own.layout));
  if (own.inDoubt)
    parameter->setAttr(role::inDoubt, b.getUnitAttr());
  if (!own.copies.empty())
    parameter->setAttr(lineage::copies,
                       b.getStrArrayAttr(llvm::to_vector_of<StringRef>(own.copies)));
  if (!own.mayBeAbsent)
    return;
  parameter->setAttr(lineage::mayBeAbsent, b.getUnitAttr());
  parameter->setAttr(lineage::formerNames,
                     b.getStrArrayAttr(llvm::to_vector_of<StringRef>(own.formerNames)));
  // These were literals of the code, so no file may have them.
  int64_t count = value.data.isSplat() ? 1 : value.data.elements();
  if (count > maxLiteralElements)
    return;
  auto reals = llvm::map_to_vector(llvm::seq(count), [&](int64_t i) { return value.data.real(i); });
  setText(parameter, lineage::initial,
          {reinterpret_cast<const char *>(reals.data()), reals.size_in_bytes()});
}

} // namespace

Tensor Translator::literal(const StoredTensor &data) {
  auto type = cast<ShapedType>(typeOf(data, *b.getContext()));
  Type element = type.getElementType();
  Shape shape = shapeOf(type);
  auto read = [&](AxesRef extents) {
    return b.constant(
        interpreter::Array::fromBytes(element, extents, data.bytes.data.data()).toAttribute());
  };
  if (data.elements() <= maxLiteralElements)
    return read(data.shape);
  if (data.isSplat())
    return read({}).broadcast(shape, {});
  if (isIota(data))
    return b.iota({data.elements()}, 0).reshape(shape);
  if (data.elements() > maxFoldableElements || literalElements > 256 * maxFoldableElements)
    return {};
  literalElements += data.elements();
  return read(data.shape);
}

std::string Translator::uniqueName(StringRef wanted) {
  std::string name = wanted.str();
  for (size_t number = parameterNames.size(); !parameterNames.insert(name).second; ++number)
    name = (wanted + "#" + Twine(number)).str();
  return name;
}

std::optional<StoredTensor> Translator::storedAt(ReadOp read) const {
  for (const auto &[id, name] : parameters)
    if (read.getSlot() == Slot::Parameter && read.getName() == name)
      return model.values[id].data.asHeld();
  return std::nullopt;
}

Tensor Translator::readStored(ValueId id) {
  const ValueRecord &value = model.values[id];
  auto planned = plan.initializers.find(id);
  if (planned == plan.initializers.end() || !planned->second.isHeld) {
    if (Tensor constant = literal(value.data.asHeld())) {
      literals[constant.value().getDefiningOp()] = id;
      return constant;
    }
  }
  parameters[id] = uniqueName(value.name);
  return b.read(Slot::Parameter, parameters[id], typeOf(value.data.asHeld(), *b.getContext()));
}

void Translator::foldConstants() {
  // A slice of repeated values, such as the scales of blocks, would grow by folding.
  auto isView = [](Operation *op) {
    auto slice = dyn_cast<SliceOp>(op);
    return slice ? maxBytes(slice.getType()) > maxBytes(beforeViews(slice).getType())
                 : graph::isView(op);
  };
  // The constants that run-time ops read, before any view of them. Users come first.
  DenseSet<Value> needed;
  SmallVector<std::pair<Value, DenseElementsAttr>> folded;
  SmallVector<Operation *> ops = opsWithin(entry);
  for (Operation *op : llvm::reverse(ops)) {
    bool constant = op->getNumResults() == 1 && facts.isConstant(op->getResult(0));
    if (constant ? !needed.contains(op->getResult(0))
                 : op->getNumResults() > 0 && op->use_empty() && op->getNumRegions() == 0)
      continue;
    if (constant && !isView(op) && !isa<ConstantOp>(op) && !facts.isCheap(op->getResult(0))) {
      if (DenseElementsAttr value = facts.constant(op->getResult(0), 1 << 24)) {
        folded.emplace_back(op->getResult(0), value);
        continue;
      }
    }
    needed.insert_range(op->getOperands());
  }
  for (auto [value, attribute] : folded) {
    b.setInsertionPointAfterValue(value);
    b.setLoc(value.getLoc());
    value.replaceAllUsesWith(b.constant(attribute));
  }
  eraseDeadOps(*top);
}

void Translator::outlineLargeConstants() {
  DenseMap<Attribute, std::string> names;
  for (Operation *op : opsWithin(entry)) {
    auto constant = dyn_cast<ConstantOp>(op);
    if (!constant || constant.getValue().isSplat() ||
        constant.getValue().size() <= maxLiteralElements)
      continue;
    std::string &name = names[constant.getValue()];
    if (name.empty() && literals.contains(op)) {
      name = parameters[literals[op]] = uniqueName(model.values[literals[op]].name);
    } else if (name.empty()) {
      name = uniqueName(("folded/" + cast<NameLoc>(op->getLoc()).getName().getValue()).str());
      DeclareOp parameter = declare(Slot::Parameter, name, constant.getType());
      parameter.setGenerated(true);
      parameter.setReason("a constant that gradc computed");
      auto array = interpreter::Array::fromAttribute(cast<DenseElementsAttr>(constant.getValue()));
      result.weights.add(name, ownBytes(array.toBytes()));
    }
    b.setInsertionPointToStart(top);
    b.setLoc(op->getLoc());
    constant.replaceAllUsesWith(b.read(Slot::Parameter, name, constant.getType()).value());
    constant.erase();
  }
}

void Translator::declareParameters() {
  for (const auto &[id, name] : parameters) {
    const ValueRecord &value = model.values[id];
    auto found = plan.initializers.find(id);
    InitializerPlan planned =
        found == plan.initializers.end() ? InitializerPlan{.reason = "a constant"} : found->second;
    DeclareOp parameter =
        declare(Slot::Parameter, name, typeOf(value.data.asHeld(), *b.getContext()));
    parameter.setDifferentiable(planned.trainable);
    parameter.setStatistic(updated.contains(id) || value.role.isFitted);
    parameter.setGenerated(value.kind != ValueRecord::Kind::Initializer);
    parameter.setNoDecay(planned.noDecay);
    parameter.setReason(StringRef(planned.reason));
    describeRole(parameter, value, planned.isHeld);
    result.weights.add(name, value.data.bytes);
  }
}

} // namespace gradc::importer
