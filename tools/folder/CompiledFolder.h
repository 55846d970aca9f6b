#pragma once

#include "train/Model.h"

namespace gradc::tools {

using namespace train;

/// Whether these are one `mse` or `l1`, on the first output.
inline bool isRegression(std::span<const std::string> losses) {
  return losses.size() == 1 && (losses[0] == "mse" || losses[0] == "l1");
}

/// What `gradc compile` wrote.
class CompiledFolder : public Model {
public:
  /// `name` chooses among several models in one folder.
  explicit CompiledFolder(const std::string &folder, const std::optional<std::string> &name = {});

  std::string file(std::string_view extension) const { return concat(stem, extension); }
  /// Loads the library on first use. It stays loaded as long as a copy of this object lives.
  const gradc_program *program() const override;
  /// With the kernels, launches and entries too, which take megabytes that training does not need.
  Json wholeManifest() const;
  /// Such as "step", by the names of <gradc/abi.h>.
  bool hasEntry(std::string_view name) const;
  /// With the initial weights.
  Trainer makeTrainer(const gradc_options &options) const;

private:
  std::string stem;
  mutable std::shared_ptr<void> library;
};

} // namespace gradc::tools
