// Where the nodes of a model read its stored tensors.
#pragma once

#include "compiler/import/read/Wiring.h"

namespace gradc::importer {

enum class Place : uint8_t {
  /// An operand of ordinary arithmetic.
  Other,
  Weight,
  /// Of a norm, or of a residual branch.
  Scale,
  Bias,
  RunningMean,
  RunningVariance,
  /// A number that configures its op, such as a bound of Clip.
  Setting
};

inline bool isWeightPlace(Place place) { return place >= Place::Weight && place <= Place::Bias; }
inline bool isStatisticPlace(Place place) {
  return place == Place::RunningMean || place == Place::RunningVariance;
}
inline bool isSettingPlace(Place place) { return place == Place::Setting; }
/// The last part of the name that PyTorch gives a tensor in this place.
llvm::StringRef usualSuffix(Place place);

struct Use {
  /// From the input that names the tensor, through any transposes, casts and the like, to the one
  /// that it is for. It is empty for an output of a graph.
  llvm::SmallVector<Port, 1> path;
  Place place = Place::Other;
  /// The weight of the layer whose result it is added to.
  ValueId weight = noValue;

  NodeRecord *user() const { return path.empty() ? nullptr : path.back().node; }
};

using Uses = std::map<ValueId, std::vector<Use>>;

/// Has an entry for every value of this kind.
Uses findUses(Model &model, ValueRecord::Kind kind = ValueRecord::Kind::Initializer);
/// The first use in such a place, or null.
const Use *useIn(llvm::ArrayRef<Use> uses, llvm::function_ref<bool(Place)> holds);
/// Whether the use is as the table of an embedding.
bool isLookup(const Use &use);

} // namespace gradc::importer
