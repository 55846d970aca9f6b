#pragma once

#include "tools/folder/CompiledFolder.h"

#include <gradc/abi.h>
#include <random>

namespace gradc::tools {

struct StepOptions {
  gradc_options trainer{};
  /// Each is FILE, NAME=FILE or NAME=FILE:TENSOR. With none, the inputs are random and valid.
  std::vector<std::string> inputs;
  /// Of the named dimensions of random inputs, which otherwise have their largest.
  std::vector<std::pair<std::string, int64_t>> extents;
};

/// The most that a program can do in one step.
class Stepper {
public:
  Stepper(const CompiledFolder &folder, const StepOptions &options, const Notes &notify);

  /// Moves on to other inputs. It is no part of a step's time.
  void nextInputs();
  void step();
  bool runsOnDevice() const { return trainer.program()->device_code != nullptr; }
  std::string description() const;
  /// Whether the steps do the work that the manifest lists.
  bool atLargestDimensions() const;

  Trainer trainer;
  std::optional<double> loss;

private:
  void openSamples(const CompiledFolder &folder, std::span<const std::string> sources,
                   const Notes &notify);
  void drawInputs(const CompiledFolder &folder, const StepOptions &options);
  DLTensor draw(gradc_type type, rt::Shape shape, double lowest);

  bool hasLoss;
  bool hasGradients;
  bool hasOptimizer;
  /// Whether 0 is no valid label.
  bool hasBlank;
  std::mt19937_64 random; // Unseeded, so that every run has the same inputs.
  std::vector<data::Buffer> buffers;
  std::vector<int64_t> limits;
  std::optional<data::Samples> samples;
  int64_t nextSample = 0;
  std::vector<DLTensor> inputs;
  std::vector<DLTensor> seeds;
};

double median(std::vector<double> values);

} // namespace gradc::tools
