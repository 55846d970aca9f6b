// `--quantize`: frozen layers become MatMulNBits, and frozen tables GatherBlockQuantized.
#pragma once

#include "compiler/import/translate/Parameters.h"

namespace gradc::importer {

/// It follows the plan, so that patterns match the names of the float weights, and then brings that
/// up to date. With 0 bits it does nothing.
void quantize(Model &model, ParameterPlan &plan, int64_t bits);

} // namespace gradc::importer
