#include "compiler/import/edits/Edits.h"
#include "compiler/import/edits/Layers.h"
#include "compiler/import/samples/SampleAxes.h"
#include "compiler/import/translate/Trial.h"

using namespace mlir;

namespace gradc::importer {
namespace {

/// The input that is 1 at the tokens to average, or noValue if the model has none.
ValueId findMask(const Model &model, Trial &trial, Tensor hidden, const Dim &positions) {
  // --const makes a constant of an input, so it may no longer be among them.
  auto withPurpose = [&](Purpose purpose) {
    auto found =
        llvm::find_if(model.values, [&](const auto &it) { return it.role.purpose == purpose; });
    return found == model.values.end() ? noValue
                                       : static_cast<ValueId>(found - model.values.begin());
  };
  ValueId mask = withPurpose(Purpose::Mask);
  if (ValueId other = withPurpose(Purpose::OtherMask); mask == noValue && other != noValue)
    throw Error("--head: the input " + quote(model.values[other].name) +
                " may mark either the tokens or the padding; use --head cls:N, or give --role " +
                model.values[other].name + "=mask if it is 1 at the tokens");
  if (mask != noValue &&
      (trial[mask].rank() != 2 || provablyDifferent(trial[mask].extent(1), positions)))
    throw Error("--head: the mask " + quote(model.values[mask].name) + " has the shape " +
                toString(trial[mask].shape()) + ", and so cannot select from the positions of " +
                toString(hidden.shape()) + "; use --head cls:N");
  return mask;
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
  SampleAxes found = findSampleAxes(trial.translator);
  int64_t samples = rank == 3 && found.axes.contains(output) && found.axes.at(output) == 1 ? 1 : 0;
  if (samples == 1)
    pooled = editor.addNode("/head/Transpose", "Transpose", output,
                            {integersAttribute("perm", {1, 0, 2})});
  if (rank == 4)
    pooled = editor.addNode("/head/Flatten", "Flatten",
                            editor.addNode("/head/mean", "GlobalAveragePool", output));
  else if (rank == 3 && pooling == HeadOptions::Pooling::Mean)
    pooled = meanOfPositions(editor, pooled,
                             findMask(model, trial, hidden, hidden.extent(1 - samples)), type);
  else if (rank == 3)
    pooled = editor.addNode("/head/first", "Gather",
                            {pooled, editor.addConstant("/head/zero", integerTensor({}, 0))},
                            {integerAttribute("axis", 1)});

  int64_t features = hidden.extent(rank == 3 ? 2 : 1).constant();
  ValueId weight = editor.addParameter("head.weight", freshWeight(type, {classes, features}, 0));
  ValueId bias = editor.addParameter("head.bias", filledTensor(type, classes, 0));
  ValueId logits =
      editor.addNode("logits", "Gemm", {pooled, weight, bias}, {integerAttribute("transB", 1)});
  // The model's own name for the batch holds for any size, unlike the range that was compiled.
  if (const auto &own = model.values[output].declared.shape; own && std::ssize(*own) > samples)
    (*declared.shape)[samples] = (*own)[samples];
  declared.shape = {{(*declared.shape)[samples], classes}};
  model.classes.clear();
  model.values[logits].role.purpose = Purpose::Logits;
  model.values[logits].declared = declared;
  for (ValueId former : std::exchange(model.graph.outputs, {logits}))
    if (model.values[former].name == "logits" &&
        model.values[former].kind == ValueRecord::Kind::Computed)
      editor.takeName(logits, former);
  editor.commit();
}

} // namespace gradc::importer
