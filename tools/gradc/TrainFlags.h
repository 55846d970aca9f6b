// The flags of `gradc train`, and what they ask for.
#pragma once

#include "compiler/Options.h"
#include "tools/gradc/Command.h"
#include "train/fit/Fit.h"

namespace gradc::cli {

struct TrainRequest {
  /// A model's file, or a compiled folder.
  std::string source;
  std::optional<std::string> name;
  /// Empty for a compiled folder.
  std::optional<CompileOptions> compile;
  std::optional<std::string> keptFolder;
  std::vector<std::string> constantFiles;
  bool standardizes = false;

  gradc_options trainer{};
  bool namesDevice = false;
  FitData data;
  FitOptions fit;
  /// Without one, the run chooses a name.
  std::optional<std::string> checkpoint;
  std::optional<std::string> metrics;
  /// The first that was given of each optimizer's own flags.
  std::optional<std::string> adamFlag, sgdFlag;
};

std::vector<FlagGroup> trainFlags();
TrainRequest parseTrainFlags(const Arguments &arguments);

} // namespace gradc::cli
