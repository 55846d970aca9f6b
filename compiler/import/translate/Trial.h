#pragma once

#include "compiler/import/translate/Node.h"
#include "compiler/import/translate/Translator.h"

namespace gradc::importer {

/// A translation that is thrown away. It tells an edit what the tensors of the main graph are.
/// A dimension without a range counts as 1.
class Trial {
  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  ImportOptions options;
  ParameterPlan plan;
  Dimensions dimensions;

public:
  /// Translates only the inputs.
  Trial(Model &model, const ImportOptions &options);

  void translateAll();
  Tensor operator[](ValueId id) { return translator.valueOf(id); }
  /// What the model should declare of a value.
  DeclaredType typeOf(ValueId id);
  bool trains(ValueId id) const {
    return plan.initializers.contains(id) && plan.initializers.at(id).trainable;
  }

  Translator translator;
};

} // namespace gradc::importer
