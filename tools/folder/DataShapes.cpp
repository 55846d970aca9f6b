#include "tools/folder/DataShapes.h"

#include "compiler/Compiler.h"
#include "tools/folder/CompiledFolder.h"
#include "train/Roles.h"
#include "train/feed/TableLayouts.h"

#include <nlohmann/json.hpp>

namespace gradc::tools {
namespace {

constexpr int64_t defaultBatchSize = 32;

/// Only an axis that still needs a range has a name here.
data::InputSpec specOf(const Json &input, const Json &unbound) {
  data::InputSpec spec{.name = input.at("name"),
                       .type = GRADC_FLOAT64,
                       .sampleAxis = sampleAxisOf(input),
                       .isOwnLabels = hasRole(input, "labels") || hasRole(input, "target"),
                       .isMask = hasRole(input, "mask"),
                       .optional = input.value("optional", false),
                       .takesClassNames = hasRole(input, "labels")};
  for (const Json &axis : input.value("shape", Json())) {
    if (axis.is_number())
      spec.axes.push_back({.min = axis, .max = axis});
    else
      spec.axes.push_back(
          {.name = std::find(unbound.begin(), unbound.end(), axis) != unbound.end() ? axis : ""});
  }
  return spec;
}

/// The inputs stay the same without the layers that flags add, and those may need the dimensions.
Json describeInputs(const std::string &model, ImportOptions options) {
  options.classes.reset();
  options.head.reset();
  options.standardizeInputs = options.standardizeOutput = false;
  options.train = options.freeze = options.noDecay = {};
  options.lora = {};
  options.quantizedBits = 0;
  return Json::parse(inspectModel(model, options));
}

/// Adds the names under which the data may hold what a loss needs. Only the compiler knows the
/// inputs of a loss file, so any name that a source is given to will do here.
std::vector<data::InputSpec> withLabels(std::vector<data::InputSpec> inputs,
                                        std::span<const std::string> sources,
                                        std::span<const std::string> losses) {
  const auto has = [&](const std::string &name) {
    return std::ranges::find(inputs, name, &data::InputSpec::name) != inputs.end();
  };
  std::vector<std::string> names{"labels", "target"};
  if (!losses.empty() && std::ranges::any_of(inputs, &data::InputSpec::isOwnLabels))
    names.clear();
  for (const std::string &source : sources)
    if (const size_t equals = source.find('='); equals != std::string::npos)
      names.push_back(source.substr(0, equals));
  for (const std::string &name : names)
    if (!has(name))
      inputs.push_back({.name = name,
                        .type = GRADC_FLOAT64,
                        .lossOnly = true,
                        .takesClassNames = !isRegression(losses)});
  return inputs;
}

/// How many values the model gives for each sample or position, or 0 if it does not say.
int64_t outputWidth(const Json &report, const ImportOptions &options) {
  if (options.classes || options.head)
    return options.classes ? *options.classes : options.head->classes;
  if (report.contains("classes"))
    return std::ssize(report.at("classes"));
  const Json &shape = report.at("outputs").at(0).at("shape");
  if (!shape.is_array())
    return 0;
  return shape.size() < 2 ? 1 : (shape.back().is_number() ? shape.back().get<int64_t>() : 0);
}

std::string inferLoss(const data::Arrays &arrays, std::span<const data::InputSpec> inputs,
                      const data::TableLayout &layout, int64_t width) {
  const auto isSpare = [&](const char *name) {
    return arrays.contains(name) &&
           std::ranges::find(inputs, name, &data::InputSpec::name) == inputs.end();
  };
  const auto columns = std::ssize(layout.labelColumns);
  if (isSpare("labels") == isSpare("target") ||
      (columns == 1 && width == 0 && layout.classes.empty()))
    refuse("choose a loss with --loss, such as cross-entropy for 'labels' or mse for 'target'");
  if (!layout.classes.empty())
    return width == 1 ? "bce-with-logits" : "cross-entropy";
  return isSpare("target") || columns > 1 || (columns == 1 && width == 1) ? "mse" : "cross-entropy";
}

class Ranges {
public:
  void include(const std::string &name, int64_t extent) {
    DimensionRange &range = ranges.try_emplace(name, extent, extent).first->second;
    range = {std::min(range.min, extent), std::max(range.max, extent)};
  }

  void include(const data::InputSpec &input, const data::Array &array, int64_t batchSize,
               bool isStacked) {
    const auto each = isStacked && array.shape.size() > input.axes.size()
                          ? data::stackedShape(array.shape, input)
                          : std::nullopt;
    const std::vector<int64_t> shape = each.value_or(data::adaptShape(array.shape, input));
    if (shape.size() != input.axes.size())
      refuse("input '", input.name, "' has ", input.axes.size(), " axes, and ", array.label,
             " has shape ", array.shape);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const std::string &name = input.axes[axis].name;
      if (name.empty())
        continue;
      const bool countsSamples = !isStacked && axis == input.sampleAxis;
      include(name, countsSamples ? 1 : shape[axis]);
      include(name, countsSamples ? batchSize : shape[axis]);
      for (int64_t sample = 0; array.starts && axis == 1 && sample < shape[0]; ++sample)
        include(name, std::max<int64_t>(array.lengthOf(sample), 1));
    }
  }

  /// So that the compiled model also takes other sequences than it was trained on.
  void widenLengths(const Json &report, std::span<const data::InputSpec> inputs,
                    const data::Arrays &arrays, bool mayGrow) {
    std::map<std::string, DimensionRange> wider;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Json &row = report.at("inputs").at(i);
      const bool isText = hasRole(row, "tokens") || hasRole(row, "decoder-tokens");
      if (inputs[i].axes.size() < 2 || inputs[i].sampleAxis != 0 ||
          !arrays.contains(inputs[i].name) || !(isText || arrays.at(inputs[i].name).starts))
        continue;
      const auto found = ranges.find(inputs[i].axes[1].name);
      if (found == ranges.end())
        continue;
      const auto [shortest, longest] = found->second;
      DimensionRange &range =
          wider.try_emplace(found->first, (shortest + 1) / 2, longest * (mayGrow ? 2 : 1))
              .first->second;
      range.min = isText ? 1 : range.min;
    }
    wider.merge(ranges);
    ranges = std::move(wider);
  }

  std::map<std::string, DimensionRange> ranges;
};

/// Gives a shape to each input that the model declares without one.
std::vector<std::string> addMissingShapes(const Json &report, const data::Arrays &arrays,
                                          ImportOptions &options) {
  std::vector<std::string> flags;
  for (const Json &input : report.at("inputs")) {
    if (input.value("shape", Json()).is_array() || !arrays.contains(input.at("name")))
      continue;
    InputShape &shape = options.shapes.emplace_back(input.at("name"));
    std::string &flag = flags.emplace_back(concat("--shape ", shape.input, "="));
    for (const int64_t extent : arrays.at(shape.input).shape) {
      flag += shape.axes.empty() ? "batch" : concat(",", extent);
      if (shape.axes.empty())
        shape.axes.emplace_back("batch");
      else
        shape.axes.emplace_back(extent);
    }
  }
  return flags;
}

/// Asks for the batch size to be freed, where the model has fixed another.
void freeBatchSize(std::span<const data::InputSpec> inputs, std::optional<int64_t> batchSize,
                   ImportOptions &options, std::vector<std::string> &flags, const Notes &notify) {
  const auto lead = std::ranges::find_if(inputs, &data::InputSpec::hasSamples);
  if (lead == inputs.end() || options.batch)
    return;
  const data::AxisSpec &axis = lead->axes[*lead->sampleAxis];
  if (!axis.isFixed())
    return;
  if (!batchSize && axis.max == 1)
    notify("the model takes batches of 1: --batch-size N frees that");
  if (batchSize && axis.max != *batchSize) {
    options.batch = {1, *batchSize};
    flags.push_back(concat("--batch 1..", *batchSize));
  }
}

void allowLongLabels(std::span<const data::Arrays> sets, TrainingOptions &options,
                     std::vector<std::string> &flags) {
  constexpr int64_t byDefault = 512;
  int64_t longest = 0;
  for (const data::Arrays &arrays : sets)
    if (const auto labels = arrays.find("labels");
        labels != arrays.end() && labels->second.shape.size() == 2)
      longest = std::max(longest, labels->second.shape[1]);
  if (longest <= byDefault || std::ranges::none_of(options.losses, [](const std::string &loss) {
        return loss.starts_with("ctc");
      }))
    return;
  // The user's own comes later, and so counts.
  options.lossOptions.insert(options.lossOptions.begin(), concat("max-labels=", longest));
  flags.push_back("--loss-option " + options.lossOptions.front());
}

/// A checkpoint that has a copy of a tied weight has trained the two apart.
void keepCopiesApart(const Json &report, const std::set<std::string> &tensors,
                     ImportOptions &options, std::vector<std::string> &flags) {
  for (const Json &parameter : report.at("parameters")) {
    for (const std::string &copy : parameter.value("copies", std::vector<std::string>())) {
      if (!tensors.contains(copy) || !options.ties.empty())
        continue;
      options.untie.push_back(copy);
      flags.push_back("--untie " + copy);
    }
  }
}

} // namespace

std::vector<std::string> inferFromData(const std::string &model, data::DataFiles files,
                                       const TrainingData &given, CompileOptions &options,
                                       const Notes &notify) {
  const Json report = describeInputs(model, options.import);
  std::vector<data::InputSpec> inputs;
  for (const Json &input : report.at("inputs"))
    inputs.push_back(specOf(input, report.value("unbound_dimensions", Json::array())));
  if (inputs.empty())
    return {}; // compile() says what is wrong.

  adoptLayout(files, report, data::DataFiles::Purpose::Training);
  std::vector<std::string> &losses = options.training.losses;
  std::vector<data::Arrays> sets{files.open(given.sources,
                                            withLabels(inputs, given.sources, losses),
                                            data::DataFiles::Purpose::Training)};
  std::vector<std::string> flags = addMissingShapes(report, sets.front(), options.import);
  if (!flags.empty()) {
    std::ranges::copy(inferFromData(model, files, given, options, notify),
                      std::back_inserter(flags));
    return flags;
  }
  if (losses.empty()) {
    if (files.hasReadTable() && !sets.front().contains("labels") &&
        !sets.front().contains("target"))
      refuse("the table has no labels: name their column with --label-column");
    losses.push_back(
        inferLoss(sets.front(), inputs, files.layout, outputWidth(report, options.import)));
    options.import.standardizeOutput = options.import.standardizeInputs && isRegression(losses);
    flags.push_back("--loss " + losses.front());
  }
  if (!given.evaluationSources.empty())
    sets.push_back(files.open(given.evaluationSources,
                              withLabels(inputs, given.evaluationSources, losses),
                              data::DataFiles::Purpose::Other));

  Ranges found;
  for (const data::Arrays &arrays : sets)
    for (const data::InputSpec &input : inputs)
      if (arrays.contains(input.name))
        found.include(input, arrays.at(input.name), given.batchSize.value_or(defaultBatchSize),
                      data::areStacked(inputs, arrays));
  if (given.rangesLengths)
    found.widenLengths(report, inputs, sets.front(), !options.training.hasBudget());
  allowLongLabels(sets, options.training, flags);
  if (!data::areStacked(inputs, sets.front()))
    freeBatchSize(inputs, given.batchSize, options.import, flags, notify);
  keepCopiesApart(report, given.startingTensors, options.import, flags);
  for (const auto &[name, range] : found.ranges) {
    options.import.dimensions.push_back({name, range});
    flags.push_back(concat("--dim ", name, "=", range.min,
                           range.min == range.max ? "" : concat("..", range.max)));
  }
  return flags;
}

} // namespace gradc::tools
