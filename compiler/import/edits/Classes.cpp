#include "compiler/import/edits/Edits.h"
#include "compiler/import/edits/Layers.h"

#include <llvm/ADT/DenseSet.h>

using namespace mlir;

namespace gradc::importer {
namespace {

/// What may lie between a last layer and the output, and takes any number of classes.
constexpr StringRef afterLastLayer[] = {
    "AveragePool",       "Cast",          "Dropout",  "Flatten",    "Gather",     "GatherND",
    "GlobalAveragePool", "GlobalMaxPool", "Identity", "LogSoftmax", "ReduceMean", "Relu",
    "Reshape",           "Resize",        "Sigmoid",  "Softmax",    "Squeeze",    "Transpose",
    "Unsqueeze"};

class LayerReplacer {
public:
  LayerReplacer(Model &model, LinearLayer layer, int64_t classes)
      : model(model), editor(model, "--classes"), layer(layer), product(*layer.product),
        classes(classes), type(model.values[layer.weight].data.type) {}

  void replace() {
    const AttributeRecord *groups = product.attribute("group");
    if (product.inFunction || (layer.addition && layer.addition->inFunction))
      throw Error("--classes: " + product.label() +
                  " is inside a function; inline it with onnx.inliner");
    if (groups && groups->integers != std::vector<int64_t>{1})
      throw Error("--classes: " + product.label() + " is a convolution in groups; use --head");

    ValueId result = product.output(0);
    replaceWeight();
    resizeWhatFollows(result);
    replaceBias();
    editor.commit();
    takeOverNames();
  }

private:
  bool isConv() const { return product.op == "Conv"; }

  ValueId addInPlaceOf(ValueId former, const std::string &name, StoredTensor data) {
    ValueId fresh = editor.addParameter(name, std::move(data));
    if (former != noValue && model.values[former].kind == ValueRecord::Kind::Initializer)
      successors.emplace_back(fresh, former);
    return fresh;
  }

  /// The layer's name without `.weight`.
  std::string stem() const {
    StringRef name = model.values[layer.weight].name;
    if (!product.modulePath.empty())
      return product.modulePath;
    return name.consume_back(".weight") ? name.str() : "classifier";
  }

  void replaceWeight() {
    const AttributeRecord *flag = product.attribute("transB");
    bool readsTransposed = flag && flag->integers != std::vector<int64_t>{0};
    size_t axis = isConv() || readsTransposed != layer.isTransposed ? 0 : 1;
    auto shape = model.values[layer.weight].data.shape;
    formerClasses = std::exchange(shape[axis], classes);
    ValueId weight = addInPlaceOf(layer.weight, stem() + ".weight", freshWeight(type, shape, axis));
    product.inputs[1] =
        layer.isTransposed ? editor.addNode(stem() + "/Transpose", "Transpose", weight) : weight;
  }

  void replaceBias() {
    auto freshFor = [&](ValueId former) {
      SmallVector<int64_t> shape = {classes};
      if (isConv() && former != product.input(2))
        shape.resize(model.values[layer.weight].data.shape.size() - 1, 1);
      return addInPlaceOf(former, stem() + ".bias", filledTensor(type, shape, 0));
    };
    if (layer.addition)
      for (ValueId &term : layer.addition->inputs)
        if (term != product.output(0))
          term = freshFor(term);
    if (product.op != "MatMul" && (!layer.addition || product.input(2) != noValue)) {
      product.inputs.resize(3, noValue);
      product.inputs[2] = freshFor(product.inputs[2]);
    } else if (!layer.addition) {
      editor.interpose(product.output(0), [&] {
        return editor.addNode(stem() + "/Add", "Add", {product.output(0), freshFor(noValue)});
      });
    }
  }

  /// Where the classes are in a shape, if it shows their former number.
  std::optional<size_t> classAxis(size_t rank, function_ref<bool(size_t)> isFormer) const {
    if (isConv() && rank > 1 && isFormer(1))
      return 1;
    // A 1 elsewhere is as likely to be a batch.
    for (size_t axis : llvm::reverse(llvm::seq(rank)))
      if ((formerClasses != 1 || axis + 1 == rank) && isFormer(axis))
        return axis;
    return std::nullopt;
  }

  void resizeDeclared(DeclaredType &declared) const {
    if (!declared.shape)
      return;
    auto &shape = *declared.shape;
    auto isFormer = [&](size_t axis) {
      return shape[axis].index() == 0 && std::get<0>(shape[axis]) == formerClasses;
    };
    if (std::optional<size_t> axis = classAxis(shape.size(), isFormer))
      shape[*axis] = classes;
  }

  void resizeShapeConstant(ValueId &id) {
    const ValueRecord &value = model.values[id];
    if (!value.isStored() || value.data.type != DataType::Int64 || value.data.elements() == 0)
      return;
    std::vector<int64_t> shape(value.data.elements());
    std::memcpy(shape.data(), value.data.bytes.data.data(), value.data.bytes.data.size());
    if (auto axis =
            classAxis(shape.size(), [&](size_t at) { return shape[at] == formerClasses; })) {
      shape[*axis] = classes;
      id = editor.addIntegers(stem() + "/shape", shape);
    }
  }

  void resizeWhatFollows(ValueId result) {
    DenseSet<int64_t> following = {result};
    resizeDeclared(model.values[result].declared);
    for (NodeRecord &node : model.graph.nodes) {
      if (node.op == "Shape" || node.op == "ArgMax" ||
          llvm::none_of(node.inputs, [&](ValueId id) { return following.contains(id); }))
        continue;
      if (size_t index = node.op == "Reshape" ? 1 : 3;
          (node.op == "Reshape" || node.op == "Resize") && !node.inFunction &&
          node.input(index) != noValue)
        resizeShapeConstant(node.inputs[index]);
      for (ValueId output : node.outputs)
        if (output != noValue && following.insert(output).second)
          resizeDeclared(model.values[output].declared);
    }
  }

  /// A tensor that another layer shares, as a tied table is, keeps its name and its values.
  void takeOverNames() {
    for (auto [fresh, former] : successors) {
      bool isRead = llvm::is_contained(model.graph.outputs, former);
      forEachNode(model.graph, [&](const NodeRecord &node) {
        isRead |= llvm::is_contained(node.inputs, former);
      });
      if (isRead || model.values[former].kind != ValueRecord::Kind::Initializer)
        continue;
      editor.takeName(fresh, former);
      TensorRole &role = model.values[fresh].role;
      role.author = model.values[former].role.author;
      role.layout = model.values[former].role.layout;
      role.aliases = model.values[former].role.aliases;
      model.values[former].kind = ValueRecord::Kind::Computed;
      std::erase(model.graph.initializers, former);
    }
  }

  Model &model;
  ModelEditor editor;
  LinearLayer layer;
  NodeRecord &product;
  int64_t classes;
  int64_t formerClasses = 0;
  DataType type;
  /// Each new parameter, and the one that it replaces.
  SmallVector<std::pair<ValueId, ValueId>> successors;
};

} // namespace

void replaceLastLayer(Model &model, const ImportOptions &options) {
  if (!options.classes)
    return;
  if (!model.classes.empty())
    throw Error("--classes: the model lists its classes in its label outputs; fit it to the new "
                "classes before you convert it");
  ValueId output = firstFloatOutput(model);
  auto found = findLayerBefore(model, output, afterLastLayer);
  if (const auto *stop = std::get_if<const NodeRecord *>(&found))
    throw Error("--classes: the output " + quote(model.values[output].name) + " comes from " +
                (*stop ? (*stop)->label() : "an input") +
                ", and not from a linear layer with a floating-point weight; add one with "
                "--head mean:" +
                std::to_string(*options.classes));
  LayerReplacer(model, std::get<LinearLayer>(found), *options.classes).replace();
}

} // namespace gradc::importer
