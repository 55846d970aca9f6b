#pragma once

#include "compiler/import/Importer.h"

namespace gradc {

/// Makes each trainable parameter of 16 bits a float32 one, which keeps the updates that are below
/// its spacing. The model reads it rounded to its own type, as an export holds it.
void keepMasterWeights(ImportedModel &model);

} // namespace gradc
