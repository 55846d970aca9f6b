#pragma once

#include "runtime/program/Program.h"
#include "tools/gradc/CompiledFolder.h"

#include <random>

namespace gradc::cli {

/// The most that a program can do in one step, on random valid inputs or those of --inputs.
class Stepper {
public:
  Stepper(const CompiledFolder &folder, const Arguments &arguments);

  /// Moves on to other inputs. It is no part of a step's time.
  void nextInputs();
  void step();
  bool runsOnDevice() const { return program.deviceCode() != nullptr; }
  std::string description() const;
  /// Whether the steps do the work that the manifest lists.
  bool atLargestDimensions() const;

  const rt::Program program;
  Trainer trainer;
  std::optional<double> loss;

private:
  bool has(rt::Entry entry) const { return program.find(entry) != nullptr; }
  void openSamples(const CompiledFolder &folder, std::span<const std::string> sources);
  void drawInputs(const CompiledFolder &folder, const Arguments &arguments);
  DLTensor draw(gradc_type type, rt::Shape shape, double lowest);

  std::mt19937_64 random; // Unseeded, so that every run has the same inputs.
  std::vector<data::Buffer> buffers;
  std::vector<int64_t> limits;
  std::optional<data::Samples> samples;
  int64_t nextSample = 0;
  std::vector<DLTensor> inputs;
  std::vector<DLTensor> seeds;
};

double median(std::vector<double> values);

} // namespace gradc::cli
