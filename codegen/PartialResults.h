// The workspace of a kernel with chunks, which has a table of rows for each chunk and accumulator.
#pragma once

#include "codegen/Vectorizer.h"

namespace gradc::codegen {

mlir::Value workspaceOf(plan::KernelOp kernel, const Bindings &bindings);

/// Where a chunk leaves an accumulator of the kernel's `first` pass. `row` is below `rows`, in an
/// order of the generator's choice.
mlir::Value partialAt(Code &code, const KernelPass &first, const Bindings &bindings, Int rows,
                      Int row, Int chunk, size_t accumulator);

} // namespace gradc::codegen
