// ldmatrix and mma, by the fragment layouts of the PTX manual.
#pragma once

#include "Kernels.h"

#include <array>

namespace gradc::emulator {

/// The registers that each lane of a warp gives an instruction.
using WarpWords = std::array<std::array<uint32_t, mostMatrixWords>, 32>;

int operandCount(MatrixOp op);
/// Leaves each lane's four results at the start of its words.
void apply(MatrixOp op, WarpWords &words);

} // namespace gradc::emulator
