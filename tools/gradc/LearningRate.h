// Choosing a learning rate from the weights that a run starts with.
#pragma once

#include "tools/gradc/CompiledFolder.h"

namespace gradc::cli {

/// For weights that have learned nothing yet.
inline constexpr double freshRate = 1e-3;

/// The trainable parameters that compiling added to the model.
std::vector<std::string> newParameters(const CompiledFolder &folder);

/// A rate at which AdamW does not wreck the model's own trainable weights, if they have been
/// trained before. It reads no data, and docs/command-line.md has the rule.
std::optional<double> pretrainedRate(const Trainer &trainer, const CompiledFolder &folder);

/// Sets the factor on the rate of one parameter, whatever signs its name has.
void setLrScaleOf(Trainer &trainer, const std::string &parameter, double factor);

} // namespace gradc::cli
