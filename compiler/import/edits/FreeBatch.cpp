// An exporter that traces one batch writes its size into shapes, masks, states and indices. This
// translates the model node by node with a symbolic batch size, and rewrites what each node would
// trip over. Every rewrite keeps the node's result at the exported size, and SampleFlow shows that
// no sample depends on another. Together, those make the results right at any size.
#include "compiler/import/edits/Edits.h"
#include "compiler/import/edits/ModelEditor.h"
#include "compiler/import/edits/Uniform.h"
#include "dialects/graph/SampleFlow.h"

using namespace mlir;

namespace gradc::importer {
namespace {

constexpr StringRef broadcastingOps[] = {
    "Add",  "And",         "Attention", "Div", "Equal", "Greater", "GreaterOrEqual",
    "Less", "LessOrEqual", "MatMul",    "Max", "Mean",  "Min",     "Mod",
    "Mul",  "Or",          "Pow",       "Sub", "Sum",   "Where",   "Xor"};
constexpr StringRef sameExtentOps[] = {"Concat", "GatherElements", "ScatterElements"};
constexpr StringRef recurrentOps[] = {"GRU", "LSTM", "RNN"};

/// What stands in the way, for the end of a sentence about a node.
struct Obstacle {
  const NodeRecord *node;
  std::string how;
};

int64_t sampleAxisOf(const Model &model, ValueId input) {
  return model.values[input].role.sampleAxis;
}

class BatchFreer {
public:
  /// The sample axis of `inputs` was `exported`, and is a named dimension now.
  BatchFreer(Model &model, const ImportOptions &options, ArrayRef<ValueId> inputs, int64_t exported)
      : model(model), options(options), editor(model, "--batch"), trial(model, options),
        facts(trial.translator.facts), lead(inputs.front()),
        batch(trial[lead].extent(sampleAxisOf(model, lead))), exported(exported), flow(batch) {
    followNewOps();
    for (ValueId id : inputs)
      flow.assume(trial[id], Flow::along(sampleAxisOf(model, id)));
  }

  /// Commits the edits, unless something is in the way.
  std::optional<Obstacle> free() {
    for (NodeRecord &next : model.graph.nodes) {
      node = &next;
      try {
        visit();
      } catch (const Error &error) {
        for (ValueId id : node->inputs)
          if (Flow operand = flowOf(id); operand.culprit)
            return obstacleIn(operand);
        StringRef cause = error.what();
        cause.consume_front(node->label() + ": ");
        return Obstacle{node, "depends on that size: " + cause.split(", unless").first.str()};
      }
    }
    for (ValueId id : model.graph.outputs)
      if (Flow output = flowOf(id);
          output.culprit && !llvm::is_contained(options.combiningOutputs, model.values[id].name))
        return obstacleIn(output);
    editor.commit();
    return std::nullopt;
  }

private:
  static Obstacle obstacleIn(const Flow &combined) {
    return {static_cast<const NodeRecord *>(combined.culprit), combined.how.str()};
  }

  Flow flowOf(ValueId id) {
    return id == noValue || model.values[id].isStored() ? Flow() : flow.of(trial[id]);
  }
  void followNewOps() { flow.followNewOps(*trial.translator.b.getBlock(), node); }
  bool counts(ShapeRef shape) const {
    return llvm::any_of(shape, [&](const Dim &extent) { return flow.counts(extent); });
  }
  Dim asExported(const Dim &extent) const {
    return extent.substitute([&](const DimAtom &atom) {
      return atom.name == batch.asSymbol()->name ? exported
                                                 : Dim::symbol(atom.name, atom.lower, atom.upper);
    });
  }
  /// The elements of an input, if they are known.
  std::optional<Shape> known(size_t index) {
    return node->input(index) == noValue ? std::nullopt : facts.dims(trial[node->inputs[index]]);
  }

  void visit() {
    Flow first = flowOf(node->input(0));
    std::optional<Flow> assumed;
    checkWidenedOperands();
    // The export keeps a function as it is, so the nodes in one have to do without rewrites.
    if (!node->inFunction && node->domain.empty()) {
      if (first.isPerSample())
        assumed = rewrite(first);
      else if (node->op == "Expand")
        spreadToSizes();
      spreadSharedOperands();
    }
    // Statistics of the batch are what this op is for.
    if (node->op == "BatchNormalization" && first == Flow::along(0))
      assumed = first;
    trial.translator.translateNode(*node);
    followNewOps();
    if (assumed && node->output(0) != noValue)
      flow.assume(trial[node->output(0)], *assumed);
    for (ValueId id : node->outputs)
      if (id != noValue && counts(trial[id].shape()))
        redeclare(id);
  }

  /// The other axes keep their names, which hold for more than the ranges that are compiled.
  void redeclare(ValueId id) {
    DeclaredType &declared = model.values[id].declared;
    if (!declared.shape)
      return;
    DeclaredType found = trial.typeOf(id);
    if (found.shape->size() != declared.shape->size())
      declared.shape = found.shape;
    for (auto [own, axis, extent] : llvm::zip(*declared.shape, *found.shape, trial[id].shape()))
      if (flow.counts(extent))
        own = axis;
  }

  /// For a node whose first input has samples. Returns the flow of its result, where that is right
  /// by construction and beyond what SampleFlow can prove.
  std::optional<Flow> rewrite(const Flow &first) {
    Shape shape = trial[node->inputs[0]].shape();
    if (node->op == "Reshape")
      rewriteReshape(first, shape);
    else if (node->op == "Expand")
      rewriteSizes(1, first, shape);
    else if (node->op == "Resize" && !node->attribute("axes"))
      rewriteSizes(3, first, shape);
    else if (node->op == "Squeeze")
      rewriteSqueeze(first, shape);
    else if (node->op == "GatherND")
      rewriteTuples(first, shape);
    else if (node->op == "Gather" && rewriteFlatIndices(first, shape))
      return Flow::along(0);
    return std::nullopt;
  }

  ValueId add(StringLiteral op, ArrayRef<ValueId> inputs,
              std::vector<AttributeRecord> attributes = {}) {
    ValueId result = editor.addNode("/batch/" + op.str(), op, inputs, std::move(attributes));
    trial.translator.translateNode(editor.lastNode());
    followNewOps();
    return result;
  }
  ValueId integers(ArrayRef<int64_t> values) {
    return editor.addIntegers("/batch/constant", values);
  }
  ValueId scalar(int64_t value) {
    return editor.addConstant("/batch/constant", integerTensor({}, value));
  }
  ValueId take(ValueId x, int64_t axis, int64_t first, int64_t end) {
    return add("Gather", {x, integers(llvm::to_vector(llvm::seq(first, end)))},
               {integerAttribute("axis", axis)});
  }
  /// Ones, and `value` at one place.
  ValueId onesBut(size_t count, size_t place, int64_t value) {
    SmallVector<int64_t> values(count, 1);
    values[place] = value;
    return integers(values);
  }
  /// Ones, and the batch size at one place.
  ValueId onesButBatch(size_t count, size_t place) {
    if (batchSize == noValue)
      batchSize =
          take(add("Shape", lead), 0, sampleAxisOf(model, lead), sampleAxisOf(model, lead) + 1);
    auto [made, isNew] = batchVectors.try_emplace({count, place});
    if (isNew) {
      SmallVector<ValueId> parts(count, integers(1));
      parts[place] = batchSize;
      made->second = add("Concat", parts, {integerAttribute("axis", 0)});
    }
    return made->second;
  }
  void scaleExtent(ValueId &shape, size_t count, size_t place) {
    if (exported != 1)
      shape = add("Div", {shape, onesBut(count, place, exported)});
    shape = add("Mul", {shape, onesButBatch(count, place)});
  }

  /// A batch of one fits at several axes of a shape, such as any of extent 1. This is the one that
  /// models mean: the samples alone, or else merged with the positions or heads beside them.
  std::optional<int64_t> chooseAxis(const Flow &first, ShapeRef from, ShapeRef to) const {
    Axes fitting = llvm::filter_to_vector<6>(allAxes(std::ssize(to)), [&](int64_t axis) {
      return SampleFlow::fitRuns(SampleFlow::runOf(first, from), to, axis, exported).has_value();
    });
    if (fitting.empty())
      return std::nullopt;
    Axes alone =
        llvm::filter_to_vector<6>(fitting, [&](int64_t axis) { return to[axis] == exported; });
    if (!alone.empty())
      return from.size() == to.size() && llvm::is_contained(alone, first.axis) ? first.axis
                                                                               : alone.front();
    bool endsWithFeatures = fitting.size() > 1 && fitting.back() + 1 == std::ssize(to);
    return fitting.end()[endsWithFeatures ? -2 : -1];
  }

  void rewriteReshape(const Flow &first, ShapeRef from) {
    std::optional<Shape> given = known(1);
    if (!given || std::ssize(*given) > maxRank || llvm::count(*given, Dim(-1)) > 1)
      return;
    Shape to = *given;
    for (auto [extent, own] : llvm::zip(to, from))
      if (extent == 0 && node->integer("allowzero") == 0)
        extent = own;
    if (counts(to) || llvm::is_contained(to, Dim(0)))
      return;
    if (Dim *inferred = llvm::find(to, Dim(-1)); inferred != to.end())
      *inferred = floorDiv(asExported(product(from)), -product(to));
    std::optional<int64_t> axis = chooseAxis(first, from, to);
    expect(axis.has_value(),
           "no axis of " + toString(to) + " holds whole samples of " + toString(from));
    if ((*given)[*axis] == -1)
      return;
    // An extent that is copied or inferred may differ in a later use of the export.
    bool isLiteral =
        model.values[node->inputs[1]].isStored() && !llvm::is_contained(*given, Dim(-1));
    if (!isLiteral)
      return scaleExtent(node->inputs[1], to.size(), *axis);
    auto extents = llvm::map_to_vector(*given, [](const Dim &extent) { return extent.constant(); });
    extents[*axis] = -1;
    node->inputs[1] = integers(extents);
  }

  /// For sizes that line up with the last axes of the first input.
  void rewriteSizes(size_t index, const Flow &first, ShapeRef shape) {
    std::optional<Shape> sizes = known(index);
    int64_t place = sizes ? first.axis + std::ssize(*sizes) - std::ssize(shape) : -1;
    if (place >= 0 && (*sizes)[place] == asExported(shape[first.axis]) &&
        ((*sizes)[place] != 1 || node->op != "Expand"))
      scaleExtent(node->inputs[index], sizes->size(), place);
  }

  /// Without axes it drops a batch of one too. Here that axis stays, as it does for larger batches.
  void rewriteSqueeze(const Flow &first, ShapeRef shape) {
    if (node->input(1) != noValue || node->attribute("axes") || node->outputs.size() != 1)
      return;
    Axes ones = llvm::filter_to_vector<6>(allAxes(std::ssize(shape)),
                                          [&](int64_t axis) { return shape[axis] == 1; });
    if (asExported(shape[first.axis]) == 1) {
      expect(product(shape.take_front(first.axis)) == 1, "it drops the axis of the samples");
      widened.insert(node->output(0));
    }
    if (ones.empty())
      editor.replace(*node, "Identity", node->inputs[0]);
    else if (node->opset >= 13)
      editor.replace(*node, "Squeeze", {node->inputs[0], integers(ones)});
    else
      editor.replace(*node, "Squeeze", node->inputs[0],
                     {integersAttribute("axes", {ones.begin(), ones.end()})});
  }

  /// What has a leading axis more than the exporter saw may go only to ops that count none.
  void checkWidenedOperands() {
    if (llvm::none_of(node->inputs, [&](ValueId id) { return widened.contains(id); }))
      return;
    bool namesAxis = llvm::any_of(node->attributes, [](const AttributeRecord &attribute) {
      return attribute.name.contains("ax") && attribute.integers != std::vector<int64_t>{-1};
    });
    bool takesFloats = llvm::all_of(
        node->inputs, [&](ValueId id) { return id == noValue || trial[id].isFloat(); });
    expect(!namesAxis && takesFloats &&
               !llvm::is_contained({"Einsum", "Flatten", "Shape", "Transpose"}, node->op) &&
               (node->op != "MatMul" || !widened.contains(node->input(1))),
           "it reads a tensor from which a Squeeze dropped the axis of the samples");
    widened.insert_range(
        llvm::make_filter_range(node->outputs, [](ValueId id) { return id != noValue; }));
  }

  /// Whether axis 0 of some indices has a place for each sample.
  bool hasRowForEachSample(ValueId indices) {
    if (indices == noValue || trial[indices].rank() == 0)
      return false;
    return flowOf(indices).kind == Flow::Kind::Shared
               ? trial[indices].extent(0) == exported
               : flowOf(indices) == Flow::along(0) && exported == 1;
  }

  /// `x[arange(batch), i]`, as the newer exporter writes it.
  void rewriteTuples(const Flow &first, ShapeRef shape) {
    if (first != Flow::along(0) || shape[0] != batch || node->integer("batch_dims") != 0 ||
        node->opset < 12 || !hasRowForEachSample(node->input(1)))
      return;
    Tensor tuples = trial[node->inputs[1]];
    int64_t last = tuples.rank() - 1;
    int64_t width = tuples.extent(last).asStatic().value_or(0);
    if (last < 1 || width < 2 || width > maxRank)
      return;
    Tensor rows = tuples.sliceAxis(last, 0, 1);
    if (exported != 1 && !provablyEqual(facts, rows, trial.translator.b.iota(rows.shape(), 0)))
      return;
    ValueId rest = take(node->inputs[1], last, 1, width);
    spread(rest, 0, Flow::along(0), batch);
    editor.replace(*node, "GatherND", {node->inputs[0], rest}, {integerAttribute("batch_dims", 1)});
  }

  /// The same as the older exporter writes it: indices into the flattened leading axes.
  bool rewriteFlatIndices(const Flow &first, ShapeRef shape) {
    int64_t length = first.inner.asStatic().value_or(0);
    if (first.axis != 0 || length < 2 || shape[0] != batch * length || node->integer("axis") != 0 ||
        node->opset < 11 || !hasRowForEachSample(node->input(1)))
      return false;
    ValueId &indices = node->inputs[1];
    Tensor given = trial[indices];
    if (!given.element().isInteger(64))
      return false;
    if (exported != 1) {
      Tensor own = given.sliceAxis(0, 0, 1);
      if (!provablyEqual(facts, given, own + trial.translator.b.iota(given.shape(), 0) * length) ||
          !provablyEqual(facts, own, minimum(maximum(own, 0), length - 1)))
        return false;
      indices = take(indices, 0, 0, 1);
    } else if (!facts.bounds(given).within(0, length - 1)) {
      indices = add("Mod", {indices, scalar(length)});
    }
    ValueId end = add("Gather", {add("Shape", node->inputs[0]), scalar(0)});
    ValueId starts = add("Range", {scalar(0), end, scalar(length)});
    indices = add("Add", {indices, add("Reshape", {starts, onesBut(given.rank(), 0, -1)})});
    return true;
  }

  /// Repeats a value that was made for the exported batch, to match `extent` with these samples.
  void spread(ValueId &id, int64_t axis, const Flow &samples, const Dim &extent) {
    if (id == noValue || flowOf(id).kind != Flow::Kind::Shared || axis < 0 ||
        axis >= trial[id].rank() || trial[id].extent(axis) != asExported(extent) ||
        !samples.inner.isStatic() || extent != batch * samples.inner)
      return;
    expect(repeatsAlong(trial, id, axis, exported),
           "its input " + quote(model.values[id].name) + " may differ from one sample to the next");
    int64_t rank = trial[id].rank();
    if (exported != 1)
      id = take(id, axis, 0, samples.inner.constant());
    id = add("Tile", {id, onesButBatch(rank, axis)});
  }

  /// The older exporter expands a state of the traced size to the size that it reads off the input.
  void spreadToSizes() {
    Shape sizes = known(1).value_or(Shape());
    for (auto [place, size] : llvm::enumerate(sizes))
      if (size == batch && exported != 1 && node->input(0) != noValue)
        spread(node->inputs[0], trial[node->inputs[0]].rank() - std::ssize(sizes) + place,
               Flow::along(0), batch);
  }

  /// Such as a class token, a first state or a mask, where it meets the samples.
  void spreadSharedOperands() {
    const ValueId *found =
        llvm::find_if(node->inputs, [&](ValueId id) { return flowOf(id).isPerSample(); });
    if (found == node->inputs.end())
      return;
    Flow samples = flowOf(*found);
    Shape shape = trial[*found].shape();
    const Dim &extent = shape[samples.axis];
    int64_t fromEnd = std::ssize(shape) - samples.axis;
    if (llvm::is_contained(recurrentOps, node->op)) {
      constexpr size_t lengths = 4;
      for (size_t index = lengths; index < std::min(node->inputs.size(), lengths + 3); ++index)
        spread(node->inputs[index], index == lengths ? 0 : samples.axis, samples, extent);
    } else if (llvm::is_contained(sameExtentOps, node->op) ||
               (llvm::is_contained(broadcastingOps, node->op) && asExported(extent) != 1 &&
                (node->op != "MatMul" || fromEnd > 2))) {
      for (ValueId &id : node->inputs)
        if (id != noValue)
          spread(id, trial[id].rank() - fromEnd, samples, extent);
    }
  }

  Model &model;
  const ImportOptions &options;
  ModelEditor editor;
  Trial trial;
  Facts &facts;
  ValueId lead;
  Dim batch;
  int64_t exported;
  SampleFlow flow;
  NodeRecord *node = nullptr;
  ValueId batchSize = noValue;
  std::map<std::pair<size_t, size_t>, ValueId> batchVectors;
  DenseSet<int64_t> widened;
};

/// The inputs whose sample axis has the fixed batch size, which the first one shows, and that size.
/// None if an input has a name there, since that is the batch then.
std::pair<SmallVector<ValueId>, int64_t> inputsWithFixedBatch(const Model &model,
                                                              const Dimensions &dimensions) {
  SmallVector<ValueId> inputs;
  int64_t exported = 0;
  for (ValueId id : model.graph.inputs) {
    const std::vector<Dimensions::Axis> *axes = dimensions.axesOf(id);
    int64_t axis = sampleAxisOf(model, id);
    if (axes && (axis < 0 || axis >= std::ssize(*axes)))
      continue;
    const int64_t *extent = axes ? std::get_if<int64_t>(&(*axes)[axis]) : nullptr;
    if (!extent)
      return {};
    exported = inputs.empty() ? *extent : exported;
    if (*extent == exported)
      inputs.push_back(id);
  }
  return {inputs, exported};
}

std::string unusedDimensionName(const Dimensions &dimensions) {
  std::string name = "batch";
  while (dimensions.resolve(Dimensions::Axis(name)))
    name += "_";
  return name;
}

} // namespace

void freeBatchSize(Model &model, const ImportOptions &options) {
  if (!options.batch)
    return;
  const Dimensions dimensions(model, options);
  auto [inputs, exported] = inputsWithFixedBatch(model, dimensions);
  if (exported == 0 || (options.batch->min == exported && options.batch->max == exported))
    return;
  for (const InputShape &shape : options.shapes)
    for (ValueId id : inputs)
      expect(model.values[id].name != shape.input,
             "--batch: --shape fixes axis " + Twine(sampleAxisOf(model, id)) + " of " +
                 quote(shape.input) + "; give it a name there");

  // A model that is wrong as it stands gets the error for that.
  bool isBound = dimensions.unbound().empty();
  if (isBound)
    Trial(model, options).translateAll();

  for (ValueId id : inputs)
    (*model.values[id].declared.shape)[sampleAxisOf(model, id)] = unusedDimensionName(dimensions);
  if (!isBound)
    return; // Such a model is at most described.
  ImportOptions symbolic = options;
  symbolic.batch = {1, std::max<int64_t>({options.batch->max, exported, 2})};
  if (std::optional<Obstacle> obstacle = BatchFreer(model, symbolic, inputs, exported).free())
    throw Error(llvm::formatv("--batch: the model was exported with its batch size fixed at {0}, "
                              "and {1} {2}. Use batches of {0}, with --accumulate if they are too "
                              "small, or export the model with a dynamic axis {3}",
                              exported, obstacle->node->label(), obstacle->how,
                              sampleAxisOf(model, inputs.front())));
}

} // namespace gradc::importer
