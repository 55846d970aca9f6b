// The rule for a tensor of which the exporter says nothing: it trains in a weight's place or under
// a parameter's usual name, and otherwise stays fixed.
#include "compiler/import/roles/Names.h"
#include "compiler/import/roles/Roles.h"
#include "compiler/import/roles/Values.h"

#include <llvm/ADT/StringSet.h>

using namespace mlir;

namespace gradc::importer {
namespace {

struct Verdict {
  Role kind;
  std::string evidence;
  bool inDoubt = false;
};

bool allReadBy(ArrayRef<Use> uses, std::initializer_list<StringRef> ops) {
  return llvm::all_of(
      uses, [&](const Use &use) { return use.user() && llvm::is_contained(ops, use.user()->op); });
}

/// Whether a tensor that does not train is worth keeping apart from the code. Settings, scalars and
/// an exporter's own tables are not, and gain from folding.
bool isWorthHolding(const Model &model, const ValueRecord &value, ArrayRef<Use> uses) {
  StringRef name = value.name;
  if (useIn(uses, isSettingPlace))
    return false;
  if (useIn(uses, isWeightPlace) ||
      llvm::any_of(uses, [](const Use &use) { return use.weight != noValue; }))
    return true;
  if (holdsInfinity(value.data) || isFixedTableName(name))
    return false;
  if (isGeneratedName(name))
    return isUntracedFold(name) && value.data.elements() > 4;
  return !value.data.shape.empty() || model.fromPyTorch() || name.contains('.');
}

class Judge {
public:
  explicit Judge(Model &model) : model(model), uses(findUses(model)) {
    for (const auto &[id, found] : uses) {
      StringRef name = model.values[id].name;
      if (lastPart(name) == "running_var" && !found.empty() && !useIn(found, isStatisticPlace))
        frozenNorms.insert(ownerOf(name));
      if (name.consume_back("_quantized"))
        quantizerScales.insert((name + "_scale").str());
    }
  }

  void decideAll() {
    for (const auto &[id, found] : uses)
      decide(model.values[id], found);
  }

private:
  void decide(ValueRecord &value, ArrayRef<Use> found) const {
    TensorRole &role = value.role;
    StringRef name = value.name;
    if (!isFloat(value.data.type) || found.empty())
      return;
    if (role.author.empty() && role.kind == Role::Undecided && !isGeneratedName(name) &&
        !value.isAdded && role.layout == Layout::Unknown) {
      role.author = name;
      role.layout = Layout::Same;
    }
    bool isRunning = useIn(found, isStatisticPlace) ||
                     llvm::is_contained({"running_mean", "running_var"}, lastPart(name));
    if ((isRunning && role.kind != Role::Constant) || name.starts_with("standardize/")) {
      role.kind = Role::Buffer;
      role.evidence = isRunning ? "a running statistic" : "a statistic for --standardize";
      role.isStatistic = true;
      role.isFitted = !isRunning;
      role.inDoubt = false;
    }
    if (role.kind != Role::Undecided)
      return;
    Verdict verdict = judge(value, found);
    role.kind = verdict.kind;
    role.evidence = std::move(verdict.evidence);
    role.inDoubt |= verdict.inDoubt;
    role.isHeld = role.kind != Role::Parameter && isWorthHolding(model, value, found);
    role.mayBeAbsent |= role.kind != Role::Parameter || useIn(found, isSettingPlace) ||
                        (isGeneratedName(name) &&
                         !useIn(found, [](Place place) { return place == Place::Weight; }));
  }

  Verdict judge(const ValueRecord &value, ArrayRef<Use> found) const {
    StringRef name = value.name;
    bool isNamed = !isGeneratedName(name);
    // Only for PyTorch is it known that an initializer may as well be a buffer.
    bool mayBeBuffer = model.fromPyTorch();
    // An exponent or a bound is a setting, unless an author made a tensor of it.
    bool isAuthorsBound = isNamed && mayBeBuffer && allReadBy(found, {"Pow", "Clip"});
    if (useIn(found, isSettingPlace) && !isAuthorsBound)
      return {Role::Constant, "a setting of the node that reads it"};
    if (allReadBy(found, {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Shape"}))
      return {Role::Buffer, "only compared, so it has no gradient"};
    if (quantizerScales.contains(name))
      return {Role::Constant, "the scale of a quantized weight"};
    if (frozenNorms.contains(ownerOf(name)))
      return {Role::Buffer, "a part of a frozen BatchNorm"};

    const Use *weight = useIn(found, isWeightPlace);
    if (isNamed && isBufferName(name) && !isLayerParameterName(name) &&
        !(weight && weight->place == Place::Weight))
      return {Role::Buffer, "it has a buffer's usual name", weight != nullptr};
    if (weight)
      return {Role::Parameter, describeUse(*weight),
              mayBeBuffer && isNamed && !value.isAdded && !isLayerParameterName(name)};
    if (holdsInfinity(value.data))
      return {Role::Constant, "a mask, by its infinities"};
    if (!isNamed)
      return isUntracedFold(name)
                 ? Verdict{Role::Buffer, "the exporter computed it from parameters or buffers",
                           true}
                 : Verdict{Role::Constant, "a constant that the exporter generated"};

    bool isLoneScalar = value.data.shape.empty() && !mayBeBuffer && !name.contains('.');
    if (isLoneScalar)
      return {Role::Constant, "a scalar constant"};
    // The steps of a schedule have Greek names too, and are looked up.
    bool isSchedule = allReadBy(found, {"Gather", "GatherElements", "GatherND"}) &&
                      llvm::is_contained({"alpha", "beta", "gamma"}, lastPart(name));
    if (isParameterName(name) && !isSchedule)
      return {Role::Parameter, "it has a parameter's usual name",
              mayBeBuffer && (!isLayerParameterName(name) || lastPart(name) == "bias")};
    return {Role::Buffer, "it has neither a weight's place nor a parameter's usual name", true};
  }

  Model &model;
  Uses uses;
  /// The modules whose running variance no BatchNormalization reads.
  llvm::StringSet<> frozenNorms;
  llvm::StringSet<> quantizerScales;
};

} // namespace

void decideByPlaceAndName(Model &model) { Judge(model).decideAll(); }

} // namespace gradc::importer
