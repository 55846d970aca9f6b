// Where a file of an earlier version has other tensors than the program, because the compiler has
// since restored parameters that the model's exporter had merged, copied or dropped.
#pragma once

#include "runtime/program/Program.h"
#include "support/Safetensors.h"

namespace gradc::rt {

/// All zeros and empty for a parameter without one.
gradc_abi_lineage lineageOf(const gradc_abi_tensor &parameter);

/// Whether two tensors have the same elements in the same order, or as transposed matrices.
bool areCopies(const FileTensor &a, const FileTensor &b);

} // namespace gradc::rt
