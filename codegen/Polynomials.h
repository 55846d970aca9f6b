// The float32 functions that activations spend their time in, for scalars or vectors.
#pragma once

#include "codegen/Code.h"

namespace gradc::codegen {

/// Results below 2e-38 are zero.
mlir::Value exponential(Code &code, mlir::Value x);
mlir::Value errorFunction(Code &code, mlir::Value x);

} // namespace gradc::codegen
