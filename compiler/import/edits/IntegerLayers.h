// Products of quantised integers, as ONNX Runtime's quantisers write them, seen as float layers.
#pragma once

#include "compiler/import/edits/MatrixLayers.h"
#include "compiler/import/edits/ModelEditor.h"
#include "compiler/import/read/Wiring.h"

namespace gradc::importer {

/// The input that has the weight, if the node is such a product.
std::optional<size_t> integerWeightInput(const NodeRecord &node);

/// The floats that go into a layer and come out of it.
struct FloatEnds {
  /// The first input of a node, which follows later edits, or else a new value.
  using Input = std::variant<const NodeRecord *, ValueId>;

  ValueId input() const {
    return source.index() == 0 ? std::get<0>(source)->input(0) : std::get<1>(source);
  }

  Input source;
  ValueId result;
  DataType type;
};

/// Adds what nodes it takes for any layer to have such ends. A product that rounds its result is
/// taken apart, so that what is added to the floats is rounded and clipped with them.
FloatEnds exposeFloats(ModelEditor &editor, const Wiring &wiring, const MatrixLayer &layer);

} // namespace gradc::importer
