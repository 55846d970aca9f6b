// A tool may join the layers that read one input, such as q_proj, k_proj and v_proj, into one
// product. This finds them again, by its name and by how its result is divided.
#pragma once

#include "compiler/import/edits/MatrixLayers.h"
#include "compiler/import/read/Wiring.h"

namespace gradc::importer {

/// Some neighbouring outputs of a layer.
struct LayerPart {
  std::string module;
  int64_t first, outputs;
};

/// Empty unless the layer, whose path is `module`, is such a product.
std::vector<LayerPart> findParts(const Model &model, const Wiring &wiring, const MatrixLayer &layer,
                                 llvm::StringRef module);

} // namespace gradc::importer
