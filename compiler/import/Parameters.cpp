#include "compiler/import/Parameters.h"

#include "compiler/import/Origins.h"
#include "compiler/import/Pattern.h"
#include "compiler/import/Repeats.h"

using namespace mlir;

namespace gradc::importer {
namespace {

/// These are many, and as constants they would be folded into floats.
bool isZeroPointOfBlocks(const ValueRecord &value, ArrayRef<Use> found) {
  return llvm::any_of(found, [&](const Use &use) {
    return use.user && (use.user->op == "MatMulNBits" ||
                        (use.user->op == "DequantizeLinear" && value.data.shape.size() > 1));
  });
}

class Planner {
public:
  Planner(Model &model, const ImportOptions &options)
      : model(model), options(options), origins(model) {}

  ParameterPlan plan() {
    uses = origins.uses();
    for (const auto &[id, found] : uses)
      result.initializers[id] = byDefault(model.values[id], found);
    applyPatterns();
    warnOfTransposedCopies();
    return std::move(result);
  }

private:
  /// Why a float that is used is not a weight, or nothing if it is one.
  StringRef whyNoWeight(const ValueRecord &value, ArrayRef<Use> found) const {
    StringRef name = value.name;
    if (origins.torchParameters.contains(name))
      return "";
    if (origins.torchBuffers.contains(name))
      return "a buffer of its PyTorch module";
    if (!value.foldedFrom.empty() && origins.foldedParameters(value).empty() &&
        !origins.torchParameters.empty())
      return "a constant that the exporter computed";
    if (anyPlace(found, [](Place place) { return place == Place::Setting; }))
      return "a setting of the node that reads it";
    if (anyPlace(found, isWeightPlace))
      return "";
    // Such as the rows of a position table that a fixed length uses. They train as the table would.
    if (value.isUnfolded || (origins.comesFromParameters(value) && !hasCopies(value.data)))
      return "";
    if (isGeneratedName(name) || !origins.torchParameters.empty())
      return "a constant that the exporter generated";
    if (name.ends_with("inv_freq") || name.ends_with("mask") || hasHugeValue(value.data))
      return "a mask or a fixed table";
    bool isScalar = value.data.shape.empty() && !model.fromPyTorch && !name.contains('.');
    if (isScalar || (value.data.elements() == 1 && lastPart(name).starts_with_insensitive("eps")))
      return "a scalar constant";
    return "";
  }

  InitializerPlan byDefault(const ValueRecord &value, ArrayRef<Use> found) {
    if (found.empty())
      return {.reason = "not used"};
    if (value.isAddedStatistic)
      return {.isParameter = true,
              .isStatistic = true,
              .reason = ("a statistic for " + value.addedBy).str()};
    if (!value.addedBy.empty())
      return {
          .isParameter = true, .trainable = true, .reason = ("added by " + value.addedBy).str()};
    if (!isFloat(value.data.type))
      return {.isParameter = byteWidth(value.data.type) == 1 &&
                             (anyPlace(found, isWeightPlace) || isZeroPointOfBlocks(value, found)),
              .reason = "not floating-point"};
    StringRef suffix = lastPart(value.name);
    if (anyPlace(found, isStatisticPlace) || suffix == "running_mean" || suffix == "running_var")
      return {.isParameter = true, .isStatistic = true, .reason = "a running statistic"};
    if (StringRef reason = whyNoWeight(value, found); !reason.empty()) {
      if (SmallVector<StringRef> lost = origins.foldedParameters(value); !lost.empty())
        result.warnings.push_back("the exporter folded the parameter " + quote(lost.front()) +
                                  " into the constant " + quote(value.name) +
                                  ", which does not train; export with optimize=False to keep it");
      else if (origins.isUntracedFold(value) && value.data.elements() > 4 && value.data.isSplat() &&
               !anyPlace(found, [](Place place) { return place == Place::Setting; }))
        result.warnings.push_back("the exporter computed " + quote(value.name) +
                                  " from a parameter or a buffer, and it does not train; export "
                                  "with do_constant_folding=False to keep its source");
      return {.reason = reason.str()};
    }
    const Use *use = llvm::find_if(found, [](const Use &use) { return isWeightPlace(use.place); });
    if (SmallVector<StringRef> sources = origins.foldedParameters(value); use == found.end())
      return {.isParameter = true,
              .trainable = true,
              .reason = origins.isUntracedFold(value)
                            ? "computed by the exporter, with the values of a parameter"
                        : sources.empty() ? "named by the model's author"
                                          : "folded from the parameter " + quote(sources.front())};
    StringRef role = use->place == Place::Bias ? "the bias" : "a weight";
    return {.isParameter = true,
            .trainable = true,
            .reason = (role + " of " + use->user->label()).str()};
  }

  /// The names that a pattern may match.
  std::set<std::string> namesOf(ValueId id, bool withWeights = true) const {
    const ValueRecord &value = model.values[id];
    std::set<std::string> names = {value.name};
    if (SmallVector<StringRef> sources = origins.foldedParameters(value); sources.size() == 1)
      names.insert(sources.front().str());
    for (const Use &use : ArrayRef(uses.at(id)).take_front(256)) {
      if (use.user && !use.user->modulePath.empty()) {
        names.insert(use.user->modulePath);
        if (isWeightPlace(use.place))
          names.insert((use.user->modulePath + "." + usualSuffix(use.place)).str());
      }
      // A bias whose own name is lost goes by its weight's, and by the one it must have had.
      if (withWeights && use.weight != noValue && use.weight != id)
        for (StringRef name : namesOf(use.weight, false)) {
          if (isGeneratedName(value.name) || !name.ends_with("weight"))
            names.insert(name.str());
          if (name.consume_back("weight"))
            names.insert((name + "bias").str());
        }
    }
    return names;
  }

  std::set<ValueId> matching(StringRef flag, ArrayRef<std::string> patterns) const {
    std::set<ValueId> matched;
    for (const std::string &pattern : patterns) {
      bool any = false;
      for (const auto &[id, plan] : result.initializers) {
        auto matches = [&](const std::string &name) { return matchesPattern(name, pattern); };
        if ((plan.isParameter || model.values[id].name == pattern) &&
            llvm::any_of(namesOf(id), matches)) {
          matched.insert(id);
          any = true;
        }
      }
      if (!any)
        throw Error(flag.str() + ": the pattern " + quote(pattern) +
                    " matches no parameter; `gradc inspect` lists them");
    }
    return matched;
  }

  void applyPatterns() {
    for (auto &[id, plan] : result.initializers) {
      const ValueRecord &value = model.values[id];
      if (plan.trainable || !llvm::is_contained(options.train, value.name))
        continue;
      if (plan.isStatistic || !isFloat(value.data.type) || uses[id].empty())
        throw Error("--train: " + quote(value.name) + " cannot train: it is " + plan.reason);
      plan = {.isParameter = true, .trainable = true, .reason = "named by --train"};
    }
    std::set<ValueId> trained = matching("--train", options.train);
    std::set<ValueId> frozen = matching("--freeze", options.freeze);
    for (ValueId id : matching("--no-decay", options.noDecay))
      result.initializers[id].noDecay = true;
    bool hasAdapters = !options.lora.patterns.empty();
    for (auto &[id, plan] : result.initializers) {
      const ValueRecord &value = model.values[id];
      bool isSelected =
          trained.contains(id) || (hasAdapters ? !value.addedBy.empty() : options.train.empty());
      if (plan.trainable && (frozen.contains(id) || !isSelected)) {
        plan.trainable = false;
        plan.reason = frozen.contains(id) ? "frozen by --freeze"
                      : hasAdapters       ? "frozen by --lora"
                                          : "not selected by --train";
        if (!value.addedBy.empty())
          result.warnings.push_back((value.addedBy + " made " + quote(value.name) +
                                     ", and it keeps its first values: it is " + plan.reason)
                                        .str());
      }
    }
  }

  /// Layers that were cloned start equal too, so an equal copy counts only beside a table.
  void warnOfTransposedCopies() {
    constexpr size_t maxAlike = 16;
    auto isTable = [&](ValueId id) {
      return llvm::any_of(uses[id],
                          [](const Use &use) { return use.user && use.user->op == "Gather"; });
    };
    // A transpose has the same size, and the same first and last elements.
    std::map<std::tuple<int64_t, uint64_t, uint64_t>, SmallVector<ValueId>> alike;
    for (const auto &[id, plan] : result.initializers) {
      const StoredTensor &data = model.values[id].data;
      if (!plan.trainable || data.shape.size() != 2 || data.elements() == 0 || data.isSplat())
        continue;
      auto &earlier = alike[{data.elements(), std::bit_cast<uint64_t>(data.real(0)),
                             std::bit_cast<uint64_t>(data.real(data.elements() - 1))}];
      for (ValueId other : ArrayRef(earlier).take_front(maxAlike)) {
        bool keepsOther = isTable(other) || !isTable(id);
        const ValueRecord &kept = model.values[keepsOther ? other : id];
        const ValueRecord &copy = model.values[keepsOther ? id : other];
        bool isEqual =
            kept.data.shape == copy.data.shape && kept.data.bytes.data == copy.data.bytes.data;
        if (isEqual ? isTable(id) != isTable(other) : isTransposeOf(kept.data, copy.data))
          result.warnings.push_back(
              llvm::formatv("'{1}' is {2} of '{0}', but the two train apart; if they were one "
                            "tied weight, give --tie {0}={1}",
                            kept.name, copy.name, isEqual ? "a copy" : "the transpose"));
      }
      earlier.push_back(id);
    }
  }

  Model &model;
  const ImportOptions &options;
  Origins origins;
  Uses uses;
  ParameterPlan result;
};

} // namespace

ParameterPlan planParameters(Model &model, const ImportOptions &options) {
  return Planner(model, options).plan();
}

} // namespace gradc::importer
