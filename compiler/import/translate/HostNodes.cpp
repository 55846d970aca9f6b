#include "compiler/import/translate/HostNodes.h"

#include "compiler/JsonText.h"
#include "compiler/import/translate/Translator.h"

#include <cmath>
#include <llvm/Support/JSON.h>

using namespace mlir;
namespace json = llvm::json;

namespace gradc::importer {
namespace {

using Kind = AttributeRecord::Kind;

/// JSON has no number for these.
json::Value real(double value) {
  if (std::isnan(value))
    return "nan";
  if (std::isinf(value))
    return value > 0 ? "inf" : "-inf";
  return value;
}

json::Value describe(const AttributeRecord &attribute) {
  if (const StoredTensor *tensor = attribute.tensor)
    return json::Object{
        {"type", typeName(tensor->type)},
        {"shape", json::Array(tensor->shape)},
        {"hex", llvm::toHex(ArrayRef(reinterpret_cast<const uint8_t *>(tensor->bytes.data.data()),
                                     tensor->bytes.data.size()))}};
  json::Array list(attribute.integers);
  for (float number : attribute.reals)
    list.push_back(real(number));
  for (StringRef text : attribute.texts)
    list.push_back(jsonText(text));
  if (attribute.isSingle)
    return std::move(list.front());
  return list;
}

std::string describeAttributes(const NodeRecord &node) {
  json::Object all;
  for (const AttributeRecord &attribute : node.attributes)
    all[jsonText(attribute.name)] = describe(attribute);
  return llvm::formatv("{0}", json::Value(std::move(all)));
}

Type typeOfResult(const ValueRecord &value, Type fallback, Node &n, const Dimensions &dimensions) {
  std::string what = "its result " + quote(value.name);
  expect(value.declared.otherKind.empty(),
         what + " is " + value.declared.otherKind + ", and only tensors are supported");
  std::optional<std::vector<Dimensions::Axis>> axes = value.declared.shape;
  for (const InputShape &given : n.options().shapes)
    if (given.input == value.name)
      axes = given.axes;
  std::optional<Shape> shape = axes ? dimensions.resolve(*axes) : std::nullopt;
  expect(shape.has_value(), what +
                                " needs a shape of numbers and the inputs' named dimensions, to "
                                "run on the host; give --shape " +
                                value.name + "=DIMS");
  DataType element = value.declared.element;
  return tensorType(
      *shape, element == DataType::Undefined ? fallback : elementType(element, *n.b.getContext()));
}

} // namespace

bool canRunOnHost(const NodeRecord &node) {
  return llvm::none_of(node.attributes,
                       [](const AttributeRecord &one) { return one.kind == Kind::Graph; });
}

Results importOnHost(Node &n, const Dimensions &dimensions) {
  const NodeRecord &node = n.record;
  Tensors inputs;
  Axes places;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (n.hasInput(i)) {
      inputs.push_back(n.input(i));
      places.push_back(static_cast<int64_t>(i));
    }
  }
  const Tensor *firstFloat = llvm::find_if(inputs, [](Tensor input) { return input.isFloat(); });
  Type fallback = firstFloat == inputs.end() ? n.b.getF32Type() : firstFloat->element();
  SmallVector<Type> types;
  for (auto [i, id] : llvm::enumerate(node.outputs)) {
    if (id != noValue) {
      types.push_back(typeOfResult(n.translator.model.values[id], fallback, n, dimensions));
      places.push_back(static_cast<int64_t>(node.inputs.size() + i));
    }
  }

  Tensors made = n.b.finish(HostOp::create(n.b, types, valuesOf(inputs), node.domain, node.op,
                                           node.name, describeAttributes(node), node.inputs.size(),
                                           node.outputs.size(), places));
  ArrayRef<Tensor> rest = made;
  return Tensors(llvm::map_range(
      node.outputs, [&](ValueId id) { return id == noValue ? Tensor() : rest.consume_front(); }));
}

} // namespace gradc::importer
