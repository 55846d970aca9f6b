#include "compiler/import/exporters/Exporters.h"
#include "compiler/import/read/Proto.h"
#include "compiler/import/roles/Restorer.h"
#include "compiler/import/translate/KnownAttributes.h"

#include <set>

using namespace mlir;

namespace gradc::importer {
namespace {

constexpr StringLiteral machineLearning = "ai.onnx.ml";
constexpr auto stringType = static_cast<DataType>(onnx::TensorProto::STRING);

ArrayRef<float> realsOf(const NodeRecord &node, StringRef name) {
  const AttributeRecord *attribute = node.attribute(name);
  return attribute ? ArrayRef(attribute->reals) : ArrayRef<float>();
}

/// LinearClassifier and LinearRegressor have their weights in attributes.
class LinearModel {
public:
  LinearModel(Restorer &editor, NodeRecord &node)
      : editor(editor), node(node), weights(realsOf(node, "coefficients")),
        biases(realsOf(node, "intercepts")), isClassifier(node.op == "LinearClassifier") {
    classes = node.attribute(node.attribute("classlabels_strings") ? "classlabels_strings"
                                                                   : "classlabels_ints");
    if (const AttributeRecord *post = node.attribute("post_transform");
        post && !post->texts.empty())
      transform = post->texts.front();
    rows = isClassifier ? std::ssize(biases) : std::max<int64_t>(node.integer("targets"), 1);
  }

  void rewrite() {
    int64_t count = classes ? std::ssize(classes->texts) + std::ssize(classes->integers) : 0;
    if (node.input(0) == noValue || node.outputs.size() != (isClassifier ? 2 : 1) || rows < 1 ||
        weights.empty() || std::ssize(weights) % rows != 0 ||
        (!biases.empty() && std::ssize(biases) != rows) || (isClassifier && count != rows))
      throw Error(node.label() + ": it needs a row of coefficients and an intercept for each class "
                                 "or target; convert the model again with skl2onnx");
    if (!llvm::is_contained({"NONE", "LOGISTIC", "SOFTMAX"}, transform))
      throw Error(node.label() + ": its post_transform " + quote(transform) +
                  " is not supported; use NONE, LOGISTIC or SOFTMAX");

    // With two classes there is one decision function, and the first row is its negative.
    int64_t features = std::ssize(weights) / rows;
    auto opposite = [](float a, float b) { return a == -b; };
    bool isBinary =
        isClassifier && rows == 2 && opposite(biases[0], biases[1]) &&
        std::ranges::equal(weights.take_front(features), weights.take_back(features), opposite);
    ValueId x = add("Cast", node.input(0), {integerAttribute("to", 1)});
    int64_t own = isBinary ? 1 : rows;
    ValueId decision =
        add("MatMul", {x, add("Transpose", parameter("coef_", {own, features}, weights))});
    if (!biases.empty())
      decision = add("Add", {decision, parameter("intercept_", own, biases)});
    ValueId scores = isBinary ? pair(add("Neg", decision), decision) : decision;
    if (isClassifier)
      writeLabel(scores);
    ValueId result = scores;
    if (transform == "SOFTMAX")
      result = add("Softmax", scores, {integerAttribute("axis", 1)});
    else if (transform == "LOGISTIC")
      result = add("Sigmoid", isBinary ? decision : scores);
    if (transform == "LOGISTIC" && isBinary)
      result = pair(add("Sub", {editor.addConstant(node.name + "/one", one()), result}), result);
    ValueId output = node.outputs.back();
    editor.replace(node, "Identity", result);
    node.domain = "";
    node.outputs = {output};
  }

private:
  static StoredTensor one() {
    return realTensor(DataType::Float32, {}, [](int64_t) { return 1.0; });
  }

  ValueId add(StringLiteral op, ArrayRef<ValueId> inputs,
              std::vector<AttributeRecord> attributes = {}) {
    return editor.addNode(node.name + "/" + op.str(), op, inputs, std::move(attributes));
  }

  ValueId pair(ValueId first, ValueId second) {
    return add("Concat", {first, second}, {integerAttribute("axis", 1)});
  }

  /// From the last of the values.
  ValueId parameter(const std::string &name, ArrayRef<int64_t> shape, ArrayRef<float> values) {
    values = values.take_back(shape.front() * (shape.size() > 1 ? shape.back() : 1));
    return editor.addInitializer(
        name, realTensor(DataType::Float32, shape, [&](int64_t i) { return values[i]; }),
        {.kind = Role::Parameter,
         .evidence = "an attribute of " + node.label(),
         .layout = Layout::Same,
         .author = name});
  }

  void writeLabel(ValueId scores) {
    if (node.output(0) == noValue)
      return;
    ValueId best =
        add("ArgMax", scores, {integerAttribute("axis", 1), integerAttribute("keepdims", 0)});
    if (classes->texts.empty())
      return editor.computeInstead(
          node.output(0), "Gather",
          {editor.addIntegers(node.name + "/classes", classes->integers), best});
    AttributeRecord names = *classes;
    names.name = "cats_strings";
    auto numbers = llvm::seq(std::ssize(names.texts));
    editor.computeInstead(
        node.output(0), "CategoryMapper", best,
        {names, integersAttribute("cats_int64s", {numbers.begin(), numbers.end()})});
    editor.lastNode().domain = machineLearning;
  }

  Restorer &editor;
  NodeRecord &node;
  ArrayRef<float> weights, biases;
  bool isClassifier;
  const AttributeRecord *classes = nullptr;
  StringRef transform = "NONE";
  int64_t rows = 0;
};

/// The input of a node that gives classes by their names or as a map, if it is one.
ValueId numbersBehindNames(const Model &model, const NodeRecord &node) {
  if (node.domain != machineLearning || node.inFunction)
    return noValue;
  if (node.op == "ZipMap" ||
      (node.op == "CategoryMapper" && node.attribute("cats_strings") && node.input(0) != noValue &&
       model.values[node.input(0)].declared.element != stringType))
    return node.input(0);
  bool looksUpNames = node.op == "ArrayFeatureExtractor" && node.input(0) != noValue &&
                      model.values[node.input(0)].data.type == stringType;
  return looksUpNames ? node.input(1) : noValue;
}

/// The program gives probabilities as a tensor and a class by its number, and the export keeps the
/// nodes that name them.
void leaveNamesToExport(Model &model) {
  std::set<ValueId> named;
  for (NodeRecord &node : model.graph.nodes) {
    ValueId numbers = numbersBehindNames(model, node);
    bool passesNames = named.contains(node.input(0)) && !node.inFunction &&
                       llvm::is_contained({"Cast", "Identity", "Reshape"}, node.op);
    if ((numbers == noValue && !passesNames) || node.output(0) == noValue)
      continue;
    named.insert(node.output(0));
    model.values[node.output(0)].declared = {};
    if (passesNames && node.op != "Cast")
      continue;
    model.graph.calls.push_back(node);
    node = {.name = node.name,
            .op = "Identity",
            .opset = newestOpset,
            .inputs = {passesNames ? node.input(0) : numbers},
            .outputs = {node.output(0)},
            .inFunction = true};
  }
}

/// Each form of a classifier lists them in some node.
void noteClasses(Model &model, const NodeRecord &node) {
  const AttributeRecord *list = nullptr;
  for (const AttributeRecord &attribute : node.attributes)
    list = attribute.name.starts_with("classlabels_") ? &attribute : list;
  if (list) {
    model.classes = {list->integers.begin(), list->integers.end()};
    for (StringRef name : list->texts)
      model.classes.emplace_back(name.str());
  }
  if (node.op != "ArrayFeatureExtractor" || node.input(0) == noValue || !model.classes.empty())
    return;
  const ValueRecord &table = model.values[node.input(0)];
  for (const onnx::TensorProto &tensor : model.proto->graph().initializer())
    if (tensor.name() == table.name)
      model.classes = {tensor.string_data().begin(), tensor.string_data().end()};
  if (table.data.type != DataType::Int32 && table.data.type != DataType::Int64)
    return;
  for (int64_t width = byteWidth(table.data.type), at = 0; at < table.data.elements(); ++at) {
    uint64_t bits = 0;
    std::memcpy(&bits, &table.data.bytes.data[at * width], width);
    model.classes.emplace_back(llvm::SignExtend64(bits, 8 * width));
  }
}

} // namespace

void restoreClassifiers(Model &model) {
  if (llvm::none_of(model.graph.nodes,
                    [](const NodeRecord &node) { return node.domain == machineLearning; }))
    return;
  // Such a model may import no standard op at all.
  constexpr int64_t usualOpset = 13;
  model.opset = model.opset == 0 ? usualOpset : model.opset;
  for (const NodeRecord &node : model.graph.nodes)
    if (node.domain == machineLearning)
      noteClasses(model, node);
  Restorer restorer(model);
  for (NodeRecord &node : model.graph.nodes)
    if (node.domain == machineLearning && !node.inFunction &&
        llvm::is_contained({"LinearClassifier", "LinearRegressor"}, node.op) &&
        whyAttributesUnknown(node).empty())
      LinearModel(restorer, node).rewrite();
  restorer.finish();
  leaveNamesToExport(model);
}

void keepFittedStepsFixed(Model &model) {
  for (const auto &[id, uses] : findUses(model)) {
    ValueRecord &value = model.values[id];
    StringRef name = value.name;
    if (value.role.kind != Role::Undecided || !isFloat(value.data.type) ||
        value.data.shape.empty() || name.contains("coef") || name.contains("intercept") ||
        useIn(uses, isSettingPlace))
      continue;
    value.role = {.kind = Role::Buffer,
                  .evidence = "fitted by a step before the estimator",
                  .isHeld = true,
                  .mayBeAbsent = true};
  }
}

} // namespace gradc::importer
