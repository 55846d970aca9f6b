// The scores of an evaluation, for a program and for people.
#pragma once

#include "tools/report/Page.h"
#include "train/evaluate/Evaluation.h"

namespace gradc::tools {

/// `names` are those of the classes, and may be empty.
train::Json reportScores(const train::Evaluation &scores, int64_t samples,
                         std::span<const std::string> names);
Page describeScores(const train::Evaluation &scores, const train::Json &report);

} // namespace gradc::tools
