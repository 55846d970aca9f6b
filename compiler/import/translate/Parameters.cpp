#include "compiler/import/translate/Parameters.h"

#include "compiler/import/roles/Names.h"
#include "compiler/import/roles/Pattern.h"
#include "compiler/import/roles/Roles.h"

using namespace mlir;

namespace gradc::importer {
namespace {

/// These are many, and as constants they would be folded into floats.
bool isZeroPointOfBlocks(const ValueRecord &value, ArrayRef<Use> found) {
  return llvm::any_of(found, [&](const Use &use) {
    return use.user() &&
           (llvm::is_contained({"GatherBlockQuantized", "MatMulNBits", "QMoE"}, use.user()->op) ||
            (use.user()->op == "DequantizeLinear" && value.data.shape.size() > 1));
  });
}

InitializerPlan byRole(const ValueRecord &value, ArrayRef<Use> found) {
  const TensorRole &role = value.role;
  if (found.empty())
    return {.reason = "not used"};
  if (!isFloat(value.data.type))
    return {.isHeld = byteWidth(unpackedType(value.data.type)) == 1 &&
                      (useIn(found, isWeightPlace) || isZeroPointOfBlocks(value, found)),
            .reason = "not floating-point"};
  return {.isHeld = role.kind == Role::Parameter || role.isStatistic || role.isHeld,
          .trainable = role.kind == Role::Parameter && !role.isFrozen,
          .reason = role.evidence};
}

class Planner {
public:
  Planner(Model &model, const ImportOptions &options)
      : model(model), options(options), uses(findUses(model)),
        hasAdapters(!options.lora.patterns.empty()) {}

  ParameterPlan plan() {
    for (const auto &[id, found] : uses)
      result.initializers[id] = byRole(model.values[id], found);
    promoteNamed();
    applyPatterns();
    warnOfDoubts();
    return std::move(result);
  }

private:
  /// The names that a pattern may match.
  std::set<std::string> namesOf(ValueId id, bool withWeights = true) const {
    const ValueRecord &value = model.values[id];
    std::set<std::string> names(value.role.aliases.begin(), value.role.aliases.end());
    names.insert(value.name);
    if (!value.role.author.empty())
      names.insert(value.role.author);
    for (const Use &use : ArrayRef(uses.at(id)).take_front(256)) {
      if (use.user() && !use.user()->modulePath.empty()) {
        names.insert(use.user()->modulePath);
        if (isWeightPlace(use.place))
          names.insert(dotted(use.user()->modulePath, usualSuffix(use.place)));
      }
      // A bias whose own name is lost goes by its weight's, and by the one it must have had.
      if (withWeights && use.place == Place::Bias && uses.contains(use.weight) && use.weight != id)
        for (StringRef name : namesOf(use.weight, false)) {
          if (isGeneratedName(value.name) || !name.ends_with("weight"))
            names.insert(name.str());
          if (name.consume_back("weight"))
            names.insert((name + "bias").str());
        }
    }
    return names;
  }

  /// Whether a pattern is a tensor's very name, or that of the tensor it was unfolded from.
  bool isNamedBy(ValueId id, ArrayRef<std::string> patterns) const {
    StringRef name = model.values[id].name;
    return llvm::is_contained(patterns, name) ||
           (name.consume_back(".used") && llvm::is_contained(patterns, name));
  }

  std::set<ValueId> matching(StringRef flag, ArrayRef<std::string> patterns) const {
    std::set<ValueId> matched;
    for (const std::string &pattern : patterns) {
      bool any = llvm::any_of(model.doubts.staleBuffers,
                              [&](const auto &name) { return matchesPattern(name, pattern); });
      for (const auto &[id, plan] : result.initializers) {
        auto matches = [&](const std::string &name) { return matchesPattern(name, pattern); };
        if ((plan.isHeld || model.values[id].name == pattern) &&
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

  void promoteNamed() {
    for (auto &[id, plan] : result.initializers) {
      const ValueRecord &value = model.values[id];
      if (plan.trainable || !isNamedBy(id, options.train))
        continue;
      if (value.role.isStatistic || !isFloat(value.data.type) || uses[id].empty())
        throw Error("--train: " + quote(value.name) + " cannot train: it is " + plan.reason);
      plan = {.isHeld = true, .trainable = true, .reason = "named by --train"};
    }
  }

  void applyPatterns() {
    std::set<ValueId> trained = matching("--train", options.train);
    std::set<ValueId> frozen = matching("--freeze", options.freeze);
    for (ValueId id : matching("--no-decay", options.noDecay))
      result.initializers[id].noDecay = true;
    for (auto &[id, plan] : result.initializers) {
      const ValueRecord &value = model.values[id];
      if (value.role.isFrozen && trained.contains(id) && !uses[id].empty())
        plan = {.isHeld = true,
                .trainable = true,
                .noDecay = plan.noDecay,
                .reason = "selected by --train"};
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

  /// Whether the options would train a parameter of these names.
  bool wouldTrain(const std::set<std::string> &names) const {
    auto matchAny = [&](ArrayRef<std::string> patterns) {
      return llvm::any_of(patterns, [&](const std::string &pattern) {
        return llvm::any_of(names, [&](const auto &name) { return matchesPattern(name, pattern); });
      });
    };
    return (matchAny(options.train) || (options.train.empty() && !hasAdapters)) &&
           !matchAny(options.freeze);
  }

  void warnOfDoubts() {
    std::set<ValueId> doubtful;
    for (const auto &[id, found] : uses)
      if (model.values[id].role.inDoubt && !found.empty() && !isNamedBy(id, options.train) &&
          wouldTrain(namesOf(id)))
        doubtful.insert(id);
    auto lost = llvm::filter_to_vector(model.doubts.lostParameters, [&](const std::string &name) {
      return wouldTrain({name, ownerOf(name).str()});
    });
    if (std::string warning = describeDoubts(model, doubtful, lost); !warning.empty())
      result.warnings.push_back(std::move(warning));
  }

  Model &model;
  const ImportOptions &options;
  Uses uses;
  bool hasAdapters;
  ParameterPlan result;
};

} // namespace

ParameterPlan planParameters(Model &model, const ImportOptions &options) {
  return Planner(model, options).plan();
}

} // namespace gradc::importer
