#pragma once

#include "compiler/Check.h"
#include "compiler/import/Importer.h"
#include "interpreter/Interpreter.h"

#include <random>

namespace gradc::checking {

/// Makes up calls of a program: dimensions, inputs, and a state to train from.
class Samples {
public:
  /// Throws for a given input that does not fit the module's declarations.
  Samples(mlir::ModuleOp module, const Weights &weights, const CheckOptions &options);

  /// The largest dimensions that the model accepts, and then smaller ones if there are any.
  std::vector<interpreter::Dimensions> chooseDimensions();

  /// A float64 call with every slot that any entry reads, and inputs that pass the model's checks.
  interpreter::Call makeCall(graph::EntryOp model, const interpreter::Dimensions &dimensions);

private:
  void accept(const ConstantInput &input);
  bool isValid(const interpreter::Dimensions &dimensions);
  interpreter::Array normal(mlir::Type element, interpreter::ExtentsRef shape);
  void addInputs(interpreter::Call &call, std::optional<int64_t> everyInteger);
  /// The gradients of the outputs and the features, which depend on the inputs.
  void addLaterSlots(interpreter::Call &call, const interpreter::Dimensions &computed);
  void addState(interpreter::Call &call);

  mlir::ModuleOp module;
  const Weights &weights;
  std::mt19937_64 random;
  std::map<std::string, DimensionRange> ranges;
  std::map<std::string, interpreter::Array> given;
};

} // namespace gradc::checking
