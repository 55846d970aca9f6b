// Applies the options to the table of roles: which initializers the program holds, and which train.
#pragma once

#include "compiler/import/read/Model.h"

namespace gradc::importer {

struct InitializerPlan {
  /// Otherwise it is a constant, which folds.
  bool isHeld = false;
  bool trainable = false;
  bool noDecay = false;
  std::string reason;
};

struct ParameterPlan {
  /// Every initializer, in the model's order.
  std::map<ValueId, InitializerPlan> initializers;
  std::vector<std::string> warnings;
};

/// For a model that has been through assignRoles. It changes nothing.
ParameterPlan planParameters(Model &model, const ImportOptions &options);

} // namespace gradc::importer
