// A program's parameters, as the author of the model has them.
#pragma once

#include "train/Model.h"

namespace gradc::train {

struct AuthorsName {
  std::string name;
  bool isTransposed = false;
};

struct AuthorsTensor {
  /// Whether the author's tensor is this one or its transpose, and not made from it in another way.
  bool isWhole() const { return !names.empty() && !isRearranged; }
  /// The module that it is an adapter's matrix of, or nothing.
  std::string adaptedModule() const;

  std::string parameter;
  gradc_type type = GRADC_FLOAT32;
  std::vector<int64_t> shape;
  /// A tied weight has several, and what the export has folded has none.
  std::vector<AuthorsName> names;
  bool isRearranged = false;
  /// Whether training changes it.
  bool trains = false;
  /// Whether compiling added it, or put it in the place of the author's.
  bool isNew = false;
};

/// Those of a floating-point type.
std::vector<AuthorsTensor> authorsTensors(const Trainer &trainer, const Model &model);

/// The property of a program with adapters.
std::optional<double> adapterAlpha(const Trainer &trainer);

/// Of a matrix.
data::Buffer transposed(const data::Buffer &matrix);

/// PEFT puts this before the names in an adapter's file.
inline constexpr std::string_view peftPrefix = "base_model.model.";
inline constexpr std::string_view peftConfig = "adapter_config.json";
inline constexpr std::string_view peftWeights = "adapter_model.safetensors";

} // namespace gradc::train
