#include "compiler/import/samples/SampleAxes.h"

#include "compiler/import/roles/Roles.h"
#include "compiler/import/samples/Dependence.h"
#include "compiler/import/translate/Trial.h"

using namespace mlir;

namespace gradc::importer {
namespace {

bool isCalledBatch(const Dim &extent) {
  return extent.asSymbol() && StringRef(extent.asSymbol()->name).contains_insensitive("batch");
}

/// An axis of an input that may count the samples.
struct Candidate {
  ValueId input;
  int64_t axis;
};

/// The axes of the inputs, and what following them showed.
struct Outcome {
  enum class Verdict : uint8_t { Combined, Paired, Unseen, Apart };
  std::map<ValueId, int64_t> axes;
  Verdict verdict = Verdict::Combined;
  std::string obstacle;
};
using Verdict = Outcome::Verdict;

class AxisFinder {
public:
  explicit AxisFinder(Translator &translator)
      : translator(translator), model(translator.model), options(translator.options) {
    for (ValueId id : model.graph.inputs)
      if (translator.valueOf(id).rank() > 0 && product(shapeOf(id)) != 0)
        inputs.push_back(id);
  }

  SampleAxes find() {
    if (!options.sampleAxes.empty())
      return given();
    SmallVector<Candidate> candidates = listCandidates();
    if (candidates.empty())
      return {};
    // The usual axis stands unless it is disproved, and any other has to be borne out.
    Outcome first = bestFor(candidates.front());
    if (first.verdict >= Verdict::Unseen ||
        (first.verdict == Verdict::Paired && isCalledBatch(extentOf(candidates.front()))))
      return {first.axes};
    std::string why =
        llvm::formatv("axis {0} of the input '{1}' does not count samples, since {2}",
                      candidates[0].axis, model.values[candidates[0].input].name, first.obstacle);
    for (const Candidate &candidate : llvm::drop_begin(candidates))
      if (Outcome outcome = bestFor(candidate); outcome.verdict == Verdict::Apart)
        return {outcome.axes, why};
    bool givesOnlyLosses =
        llvm::all_of(model.graph.outputs, [&](ValueId id) { return isLoss(id); });
    if (first.verdict == Verdict::Paired && givesOnlyLosses)
      return {first.axes};
    return {{}, why};
  }

private:
  /// Each takes a pass over the model.
  static constexpr int maxPasses = 32;

  Shape shapeOf(ValueId id) const { return translator.valueOf(id).shape(); }
  Dim extentOf(const Candidate &candidate) const {
    return shapeOf(candidate.input)[candidate.axis];
  }
  bool isLoss(ValueId id) const {
    return product(shapeOf(id)) == 1 ||
           llvm::is_contained(options.combiningOutputs, model.values[id].name);
  }

  SampleAxes given() {
    std::map<ValueId, int64_t> axes;
    for (const auto &[name, axis] : options.sampleAxes) {
      std::optional<ValueId> named = findInput(model, name);
      expect(name.empty() || named, "--sample-axis: the model has no input " + quote(name));
      expect(!named || !axis || *axis < std::ssize(shapeOf(*named)),
             "--sample-axis: the input " + quote(name) + " has too few axes");
      for (ValueId id : named ? ArrayRef(*named) : ArrayRef(inputs)) {
        axes.erase(id);
        if (axis && *axis < std::ssize(shapeOf(id)))
          axes[id] = *axis;
      }
    }
    if (axes.empty())
      return {{}, "--sample-axis says that no axis counts samples"};
    const Candidate lead{axes.begin()->first, axes.begin()->second};
    // The inputs that the flag leaves out follow those that it names.
    for (ValueId id : inputs)
      if (llvm::none_of(options.sampleAxes, [&](const auto &it) {
            return it.first.empty() || it.first == model.values[id].name;
          }))
        if (std::optional<int64_t> axis = choicesFor(id, lead).front())
          axes[id] = *axis;
    return {follow(std::move(axes), lead).axes, "given by --sample-axis"};
  }

  /// The likeliest first, and one for each extent of an input that has no other's.
  SmallVector<Candidate> listCandidates() const {
    SmallVector<Candidate> all;
    for (ValueId id : inputs)
      for (int64_t axis : allAxes(std::ssize(shapeOf(id))))
        if (id == inputs.front() || llvm::none_of(all, [&](const Candidate &it) {
              return it.input != id && extentOf(it) == shapeOf(id)[axis];
            }))
          all.push_back({id, axis});
    std::ranges::stable_sort(all, std::greater(), [&](const Candidate &it) {
      bool isUsual = it.axis == model.values[it.input].role.sampleAxis;
      return std::tuple(isCalledBatch(extentOf(it)), isUsual && !extentOf(it).isStatic(),
                        it.input == inputs.front(), isUsual);
    });
    return all;
  }

  /// The axes of another input that may count the same samples. Nothing stands for none of them.
  SmallVector<std::optional<int64_t>> choicesFor(ValueId id, const Candidate &lead) const {
    Shape shape = shapeOf(id);
    Dim batch = extentOf(lead);
    int64_t usual = model.values[id].role.sampleAxis;
    Axes axes = llvm::filter_to_vector<6>(allAxes(std::ssize(shape)), [&](int64_t axis) {
      return batch == 1 ? shape[axis] == 1 && (axis == usual || axis == lead.axis)
                        : shape[axis] == batch;
    });
    std::ranges::stable_sort(axes, std::greater(), [&](int64_t axis) {
      return std::pair(usual != 0 && axis == usual, axis == lead.axis);
    });
    SmallVector<std::optional<int64_t>> choices(axes.begin(), axes.end());
    if (choices.empty() && isCalledBatch(shape.front()))
      choices.emplace_back(0);
    if (choices.empty() || batch.isStatic())
      choices.emplace_back();
    return choices;
  }

  /// Tries each other input's choices in turn, with the rest at their first.
  Outcome bestFor(const Candidate &lead) {
    std::map<ValueId, int64_t> likeliest = {{lead.input, lead.axis}};
    for (ValueId id : inputs)
      if (std::optional<int64_t> axis = choicesFor(id, lead).front(); axis && id != lead.input)
        likeliest[id] = *axis;
    Outcome best = follow(likeliest, lead);
    for (ValueId id : inputs) {
      auto choices = choicesFor(id, lead);
      for (std::optional<int64_t> axis : llvm::drop_begin(choices)) {
        if (id == lead.input || best.verdict >= Verdict::Unseen)
          break;
        std::map<ValueId, int64_t> axes = likeliest;
        axes.erase(id);
        if (axis)
          axes[id] = *axis;
        // The same goes for a layer's other state.
        for (ValueId other : inputs)
          if (axis && other != lead.input && shapeOf(other) == shapeOf(id))
            axes[other] = *axis;
        if (Outcome outcome = follow(std::move(axes), lead); outcome.verdict == Verdict::Apart)
          best = std::move(outcome);
      }
    }
    return best;
  }

  Outcome follow(std::map<ValueId, int64_t> axes, const Candidate &lead) {
    Dim batch = extentOf(lead);
    Outcome outcome{std::move(axes), Verdict::Unseen};
    if (++passes > maxPasses)
      return {};
    Dependence flow(translator, batch);
    // One sample is apart from all others.
    for (auto [id, axis] : outcome.axes)
      if (batch != 1 && shapeOf(id)[axis] == batch)
        flow.assume(translator.valueOf(id), Flow::along(axis));
    if (batch != 1)
      flow.followAll(translator.body());

    bool isAnyApart = batch == 1;
    bool isAnyPooled = false;
    for (ValueId id : model.graph.outputs) {
      Flow output = flow.of(translator.valueOf(id));
      Shape shape = shapeOf(id);
      if (output.kind == Flow::Kind::Combined && outcome.verdict != Verdict::Combined) {
        outcome.verdict = Dependence::isPairing(output) ? Verdict::Paired : Verdict::Combined;
        outcome.obstacle = Dependence::describe(output);
      }
      bool isPooled = output.kind == Flow::Kind::Counting;
      isAnyApart |= output.isPerSample() || (isPooled && isLoss(id));
      isAnyPooled |= isPooled && !isLoss(id) && !llvm::is_contained(shape, batch);
      if (output.isPerSample() ? shape[output.axis] == batch : llvm::is_contained(shape, batch))
        outcome.axes[id] = output.isPerSample() ? output.axis
                           : lead.axis < std::ssize(shape) && shape[lead.axis] == batch
                               ? lead.axis
                               : llvm::find(shape, batch) - shape.begin();
    }
    if (outcome.verdict == Verdict::Unseen && isAnyApart)
      outcome.verdict = Verdict::Apart;
    else if (outcome.verdict == Verdict::Unseen && isAnyPooled)
      outcome = {{}, Verdict::Combined, "the outputs are pooled along it"};
    return outcome;
  }

  Translator &translator;
  const Model &model;
  const ImportOptions &options;
  SmallVector<ValueId> inputs;
  int passes = 0;
};

} // namespace

SampleAxes findSampleAxes(Translator &translator) { return AxisFinder(translator).find(); }

ImportOptions withTrialRanges(const Model &model, ImportOptions options) {
  constexpr DimensionRange some = {1, 256};
  for (const std::string &name : Dimensions(model, options).unbound())
    options.dimensions.push_back({name, some});
  return options;
}

void locateSamples(Model &model, const ImportOptions &options) {
  if (!options.batch)
    return;
  ImportOptions asExported = options;
  asExported.batch.reset();
  try {
    Trial trial(model, withTrialRanges(model, asExported));
    trial.translateAll();
    SampleAxes found = findSampleAxes(trial.translator);
    for (ValueId id : model.graph.inputs)
      if (!found.axes.empty())
        model.values[id].role.sampleAxis = found.axes.contains(id) ? found.axes.at(id) : -1;
  } catch (const Error &) {
    return; // The translation proper says what is wrong, if it is not just the trial's ranges.
  }
}

} // namespace gradc::importer
