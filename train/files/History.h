#pragma once

#include "train/evaluate/Evaluation.h"
#include "train/files/Plot.h"

#include <fstream>

namespace gradc::train {

/// The record of a run: a line of JSON for each step, and a plot of the losses.
class History {
public:
  /// A run that resumes keeps the lines of its first `stepsKept` steps. The last of those gains
  /// `lateEvaluation`.
  History(std::optional<std::string> metricsPath, std::optional<std::string> plotPath,
          int64_t stepsKept, const std::optional<Evaluation> &lateEvaluation = {});

  void add(int64_t step, int64_t epoch, const gradc_result &result,
           const std::optional<Evaluation> &evaluation);
  void writePlot() const;

private:
  void remember(const Json &line);

  std::optional<std::string> metricsPath;
  std::optional<std::string> plotPath;
  std::ofstream metrics;
  std::vector<Point> losses;
  std::vector<Point> evalLosses;
};

} // namespace gradc::train
