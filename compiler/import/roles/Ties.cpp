#include "compiler/import/roles/Names.h"
#include "compiler/import/roles/Pattern.h"
#include "compiler/import/roles/Restorer.h"
#include "compiler/import/roles/Roles.h"
#include "compiler/import/roles/Values.h"

using namespace mlir;

namespace gradc::importer {
namespace {

using View = Restorer::View;

class Tier {
public:
  Tier(Model &model, const ImportOptions &options)
      : model(model), options(options), restorer(model), uses(findUses(model)) {
    for (const auto &[id, found] : uses)
      for (const Use &use : found)
        if (use.place == Place::Bias && use.weight != noValue)
          biases[use.weight] = id;
  }

  void tieAll() {
    for (const auto &[kept, copy] : options.ties)
      tieByFlag(kept, copy);
    tieByAuthor();
    // A list of parameters has settled which are one.
    if (model.torchSignature.empty() && model.declaredRoles.empty())
      tieByValues();
    for (const std::string &pattern : options.untie)
      if (!usedPatterns.contains(pattern))
        throw Error("--untie: the pattern " + quote(pattern) +
                    " matches no copy of a tied weight; `gradc inspect` lists them");
    restorer.finish();
  }

private:
  SmallVector<ValueId> parameters() const {
    return llvm::filter_to_vector(model.graph.initializers, [&](ValueId id) {
      const ValueRecord &value = model.values[id];
      return value.isStored() && value.role.kind == Role::Parameter && !uses.at(id).empty();
    });
  }

  void tieByFlag(const std::string &keptName, const std::string &copyName) {
    auto find = [&](const std::string &name) {
      for (ValueId id : model.graph.initializers)
        if (const ValueRecord &value = model.values[id];
            value.isStored() && isFloat(value.data.type) &&
            (value.name == name || llvm::is_contained(value.role.copies, name)))
          return id;
      throw Error("--tie: " + quote(name) +
                  " is no floating-point initializer; `gradc inspect` lists them");
    };
    ValueId kept = find(keptName);
    ValueId copy = find(copyName);
    if (kept == copy && keptName != copyName)
      return;
    std::optional<View> view = restorer.viewBetween(kept, copy);
    if (kept == copy || !view || view == View::Reshaped)
      throw Error("--tie: " + quote(copyName) + " must be another tensor that equals " +
                  quote(keptName) + " or its transpose");
    restorer.join(kept, copy, *view);
  }

  void tie(ValueId kept, ValueId copy, View view) {
    bool staysApart = false;
    for (const std::string &pattern : options.untie) {
      if (matchesPattern(model.values[copy].name, pattern)) {
        usedPatterns.insert(pattern);
        staysApart = true;
      }
    }
    if (!staysApart)
      restorer.join(kept, copy, view);
  }

  /// An exporter may write a parameter anew for each node that reads it.
  void tieByAuthor() {
    constexpr size_t maxPieces = 64;
    std::map<StringRef, SmallVector<ValueId>> holders;
    for (ValueId id : parameters()) {
      const ValueRecord &value = model.values[id];
      StringRef key = value.role.layout == Layout::Computed || value.role.author.empty()
                          ? value.role.reader
                          : value.role.author;
      if (key.empty())
        continue;
      SmallVector<ValueId> &group = holders[key];
      group.insert(value.name == value.role.author ? group.begin() : group.end(), id);
    }
    for (const auto &[author, group] : holders) {
      SmallVector<ValueId> distinct;
      for (ValueId id : group) {
        const ValueId *kept = llvm::find_if(distinct, [&](ValueId other) {
          return !areEqualPieces(other, id) && restorer.viewBetween(other, id);
        });
        if (kept != distinct.end())
          tie(*kept, id, *restorer.viewBetween(*kept, id));
        else if (distinct.size() < maxPieces)
          distinct.push_back(id);
      }
      // What is left beside the whole parameter would drift away from it.
      if (!model.torchSignature.empty() && distinct.size() > 1 &&
          llvm::any_of(distinct, [&](ValueId id) { return !model.values[id].role.isPiece; }))
        model.doubts.lostParameters.push_back(author.str());
    }
  }

  /// The pieces of a fresh bias are equal, and yet belong to different layers.
  bool areEqualPieces(ValueId a, ValueId b) const {
    return model.values[a].role.isPiece && model.values[b].role.isPiece &&
           model.values[a].data.isSplat();
  }

  bool isTable(ValueId id) const { return llvm::any_of(uses.at(id), isLookup); }
  bool isNamed(ValueId id) const { return !isGeneratedName(model.values[id].name); }

  void tieByValues() {
    // A transpose has the same size, and the same first and last elements.
    std::map<std::tuple<int64_t, uint64_t, uint64_t>, SmallVector<ValueId>> alike;
    for (ValueId id : parameters())
      if (const StoredTensor &data = model.values[id].data;
          data.shape.size() == 2 && data.elements() > 0 && !data.isSplat() &&
          uses.at(id).front().place != Place::Bias)
        alike[{data.elements(), std::bit_cast<uint64_t>(data.real(0)),
               std::bit_cast<uint64_t>(data.real(data.elements() - 1))}]
            .push_back(id);
    for (SmallVector<ValueId> &group : llvm::make_second_range(alike)) {
      std::ranges::stable_sort(group, std::greater(),
                               [&](ValueId id) { return std::pair(isNamed(id), isTable(id)); });
      size_t named = llvm::count_if(group, [&](ValueId id) { return isNamed(id); });
      for (ValueId copy : llvm::drop_begin(group))
        if (std::optional<View> view = restorer.viewBetween(group.front(), copy);
            view && view != View::Reshaped)
          weigh(group.front(), copy, *view, named);
    }
  }

  /// Cloned layers start equal too. `named` is how many of the equal tensors their author named.
  void weigh(ValueId kept, ValueId copy, View view, size_t named) {
    auto keptBias = biases.find(kept);
    auto copyBias = biases.find(copy);
    bool haveBiases = keptBias != biases.end() && copyBias != biases.end();
    bool shareBias = haveBiases && keptBias->second == copyBias->second;
    bool haveClonedBiases =
        haveBiases && !shareBias &&
        isCopyOf(model.values[keptBias->second].data, model.values[copyBias->second].data);
    bool isTurned = view == View::Transposed && !isNamed(kept) == !isNamed(copy);
    if (haveClonedBiases && !isTurned)
      return;
    if (!isNamed(copy) && (named == 1 || shareBias || (named == 0 && isTurned)))
      return tie(kept, copy, view);
    if (isTurned || isTable(kept) || !isNamed(copy))
      model.doubts.possibleTies.emplace_back(model.values[kept].name, model.values[copy].name);
  }

  Model &model;
  const ImportOptions &options;
  Restorer restorer;
  Uses uses;
  /// By the weights of their layers.
  std::map<ValueId, ValueId> biases;
  std::set<std::string> usedPatterns;
};

} // namespace

void restoreTies(Model &model, const ImportOptions &options) { Tier(model, options).tieAll(); }

} // namespace gradc::importer
