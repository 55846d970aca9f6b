// Tells a measurement, whose unit and origin a model can learn anew, from an input whose very
// values mean something: a code, a mask, a weight, a state or a target.
#pragma once

#include "compiler/import/read/Wiring.h"

namespace gradc::importer {

class Measurements {
public:
  explicit Measurements(Model &model);

  /// Nothing if the input is no measurement. Otherwise those of its readers that still need its
  /// values as they are, such as one that looks for padding.
  std::optional<std::vector<Port>> rawReadersOf(ValueId input) const;

private:
  enum Origin : uint8_t { FromData = 1, FromOtherInput = 2, FromWeights = 4 };
  /// What has become of the input on its way.
  enum class Form : uint8_t { Rearranged, Derived, MixedWithActivations };
  struct Uses {
    bool feedsLayer = false;
    bool needsRawValues = false;
  };

  unsigned originOf(ValueId id) const { return id == noValue ? 0 : origins[id]; }
  Uses usesFrom(Port reader) const;
  /// Returns the form in which the node passes the input on, if it does.
  std::optional<Form> visit(Port port, Form form, Uses &uses) const;

  Model &model;
  Wiring wiring;
  std::vector<uint8_t> origins;
};

} // namespace gradc::importer
