// Decides which initializers are parameters, and which of those train.
#pragma once

#include "compiler/import/Model.h"

namespace gradc::importer {

struct InitializerPlan {
  /// Otherwise it is a constant, which folds.
  bool isParameter = false;
  bool trainable = false;
  bool isStatistic = false;
  bool noDecay = false;
  std::string reason;
};

struct ParameterPlan {
  /// Every initializer, in the model's order.
  std::map<ValueId, InitializerPlan> initializers;
  std::vector<std::string> warnings;
};

/// For a model that has been through restoreParameters. It changes nothing.
ParameterPlan planParameters(Model &model, const ImportOptions &options);

} // namespace gradc::importer
