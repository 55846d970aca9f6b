#include "compiler/import/Trial.h"
#include "compiler/import/edits/Edits.h"
#include "compiler/import/edits/Layers.h"

using namespace mlir;

namespace gradc::importer {
namespace {

/// The input that is 1 at the tokens to average, or noValue if the model has none.
ValueId findMask(const Model &model, Trial &trial, Tensor hidden) {
  ValueId doubtful = noValue;
  for (auto [index, value] : llvm::enumerate(model.values)) {
    auto id = static_cast<ValueId>(index);
    StringRef name = value.name;
    // --const makes a constant of an input.
    bool isInput = llvm::is_contained(model.graph.inputs, id) ||
                   (value.kind == ValueRecord::Kind::Constant && name == "attention_mask");
    if (!isInput || !name.contains_insensitive("mask"))
      continue;
    if (name.equals_insensitive("mask") || name.contains_insensitive("attention_mask") ||
        name.contains_insensitive("input_mask")) {
      if (trial[id].rank() != 2 || provablyDifferent(trial[id].extent(1), hidden.extent(1)))
        throw Error("--head: the mask " + quote(name) + " has the shape " +
                    toString(trial[id].shape()) + ", and so cannot select from the positions of " +
                    toString(hidden.shape()) + "; use --head cls:N");
      return id;
    }
    doubtful = id;
  }
  if (doubtful != noValue)
    throw Error("--head: the input " + quote(model.values[doubtful].name) +
                " may mark either the tokens or the padding; use --head cls:N, or export the "
                "model with an input 'attention_mask' that is 1 at the tokens");
  return noValue;
}

ValueId meanOfPositions(ModelEditor &editor, ValueId hidden, ValueId mask, DataType type) {
  AttributeRecord dropAxis = integerAttribute("keepdims", 0);
  if (mask == noValue)
    return editor.addNodeWithAxes("/head/mean", "ReduceMean", hidden, 1, 18, {dropAxis});
  ValueId weights = editor.addNodeWithAxes(
      "/head/mask", "Unsqueeze",
      editor.addNode("/head/Cast", "Cast", mask, {integerAttribute("to", static_cast<int>(type))}),
      2, 13);
  auto sum = [&](const std::string &name, ValueId terms) {
    return editor.addNodeWithAxes(name, "ReduceSum", terms, 1, 13, {dropAxis});
  };
  ValueId total = sum("/head/sum", editor.addNode("/head/masked", "Mul", {hidden, weights}));
  // A sample with no tokens gives zeros.
  ValueId one = editor.addConstant("/head/one", filledTensor(type, {}, 1));
  ValueId count = editor.addNode("/head/count", "Max", {sum("/head/tokens", weights), one});
  return editor.addNode("/head/mean", "Div", {total, count});
}

} // namespace

void addHead(Model &model, const ImportOptions &options) {
  if (!options.head)
    return;
  expect(!options.classes, "give --classes or --head, not both");
  auto [pooling, classes] = *options.head;
  Trial trial(model, options);
  trial.translateAll();
  const auto *sequence = llvm::find_if(ArrayRef(model.graph.outputs), [&](ValueId id) {
    return trial[id].rank() == 3 && trial[id].isFloat();
  });
  ValueId output =
      sequence == ArrayRef(model.graph.outputs).end() ? firstFloatOutput(model) : *sequence;
  Tensor hidden = trial[output];
  int64_t rank = hidden.rank();
  std::string what = "--head: the output " + quote(model.values[output].name) + " of shape " +
                     toString(hidden.shape());
  expect(hidden.isFloat() && rank >= 2 && rank <= 4 && hidden.extent(rank == 3 ? 2 : 1).isStatic(),
         what + " is not floats as [batch, features], [batch, positions, features] or [batch, "
                "channels, height, width], with a fixed number of features");
  expect(rank != 4 || pooling == HeadOptions::Pooling::Mean,
         what + " has no first token; use --head mean:N");

  ModelEditor editor(model, "--head");
  DeclaredType declared = trial.typeOf(output);
  DataType type = declared.element;
  ValueId pooled = output;
  if (rank == 4)
    pooled = editor.addNode("/head/Flatten", "Flatten",
                            editor.addNode("/head/mean", "GlobalAveragePool", output));
  else if (rank == 3 && pooling == HeadOptions::Pooling::Mean)
    pooled = meanOfPositions(editor, output, findMask(model, trial, hidden), type);
  else if (rank == 3)
    pooled = editor.addNode("/head/first", "Gather",
                            {output, editor.addConstant("/head/zero", integerTensor({}, 0))},
                            {integerAttribute("axis", 1)});

  int64_t features = hidden.extent(rank == 3 ? 2 : 1).constant();
  ValueId weight = editor.addParameter("head.weight", freshWeight(type, {classes, features}, 0));
  ValueId bias = editor.addParameter("head.bias", filledTensor(type, classes, 0));
  ValueId logits =
      editor.addNode("logits", "Gemm", {pooled, weight, bias}, {integerAttribute("transB", 1)});
  // The model's own name for the batch holds for any size, unlike the range that was compiled.
  if (const auto &own = model.values[output].declared.shape; own && !own->empty())
    declared.shape->front() = own->front();
  declared.shape = {{declared.shape->front(), classes}};
  model.values[logits].declared = declared;
  for (ValueId former : std::exchange(model.graph.outputs, {logits}))
    if (model.values[former].name == "logits" &&
        model.values[former].kind == ValueRecord::Kind::Computed)
      editor.takeName(logits, former);
  editor.commit();
}

} // namespace gradc::importer
