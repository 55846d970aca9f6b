// Choosing a learning rate from the weights that a run starts with.
#pragma once

#include "train/Model.h"

namespace gradc::train {

/// For weights that have learned nothing yet.
inline constexpr double freshRate = 1e-3;

/// The trainable parameters that compiling added to the model.
std::vector<std::string> newParameters(const Model &model);

/// A rate at which AdamW does not wreck the model's own trainable weights, if they have been
/// trained before. It reads no data, and docs/command-line.md has the rule.
std::optional<double> pretrainedRate(const Trainer &trainer, const Model &model);

/// Sets the factor on the rate of one parameter, whatever signs its name has.
void setLrScaleOf(Trainer &trainer, const std::string &parameter, double factor);

} // namespace gradc::train
