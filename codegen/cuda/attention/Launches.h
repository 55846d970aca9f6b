// The generators of attention's launches. See plan.attention_part.
#pragma once

#include "codegen/cuda/attention/Block.h"

namespace gradc::codegen::cuda {

void writeForward(AttentionBlock &block);
void writeQueryGradient(AttentionBlock &block);
void writeKeyGradients(AttentionBlock &block);

} // namespace gradc::codegen::cuda
