// The shapes of a model's inputs, from its declarations and the options.
#pragma once

#include "compiler/import/read/Model.h"
#include "dialects/graph/Dim.h"

#include <set>

namespace gradc::importer {

/// Makes constants of the inputs that `--const` fixes.
void fixConstantInputs(Model &model, const ImportOptions &options);

class Dimensions {
public:
  Dimensions(const Model &model, const ImportOptions &options);

  /// The names that have no range yet.
  std::vector<std::string> unbound() const;
  /// Throws one error for all unbound names and inputs without a shape.
  void requireBound() const;

  using Axis = std::variant<int64_t, std::string>;
  /// Every axis is a number or a name. Null for an input without a shape.
  const std::vector<Axis> *axesOf(ValueId input) const;
  graph::Shape shapeOf(ValueId input) const { return *resolve(inputAxes.at(input)); }
  /// Nothing if an axis has a name that no input has, or is negative.
  std::optional<graph::Shape> resolve(llvm::ArrayRef<Axis> axes) const;

  /// Makes two names one dimension in the shapes that are asked for afterwards.
  void unify(const std::string &a, const std::string &b);

  /// Those that `--empty` takes out of the program.
  std::set<ValueId> emptyInputs;
  /// The position ids, if a call may leave them out.
  ValueId derivedPositions = noValue;

private:
  struct Named {
    std::string name;
    size_t sameAs;
    std::optional<DimensionRange> range;
  };

  void nameAxes(const ValueRecord &input, std::vector<Axis> &axes, const ImportOptions &options);
  size_t add(const std::string &name);
  size_t leader(size_t index) const;
  void narrow(size_t index, DimensionRange range);

  // In DecoderInputs.cpp.
  /// Returns false for two different numbers.
  bool equate(const Axis &kept, const Axis &merged);
  void followTokens(const Model &model, const ImportOptions &options);
  void makeEmpty(const Model &model, const ImportOptions &options);

  std::map<ValueId, std::vector<Axis>> inputAxes;
  std::vector<std::string> shapeless;
  std::vector<Named> names;
  llvm::StringMap<size_t> indices;
};

} // namespace gradc::importer
