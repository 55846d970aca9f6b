#pragma once

#include "tools/folder/CompiledFolder.h"

#include <gradc/abi.h>

#include <deque>

namespace gradc::tools {

/// A compiled folder's parameters and optimizer, without its code. A trainer of it can load, save
/// and export, also for a folder that was compiled for another machine.
class InertProgram {
public:
  explicit InertProgram(const CompiledFolder &folder);
  InertProgram(const InertProgram &) = delete;
  InertProgram &operator=(const InertProgram &) = delete;

  /// With the initial weights.
  Trainer makeTrainer() const { return {&program, weights, {.threads = 1}}; }

private:
  struct Parameter {
    std::string name;
    std::vector<int64_t> shape;
    gradc_abi_tensor tensor{};
  };

  std::string name;
  std::string weights;
  std::deque<Parameter> parameters;
  std::vector<const gradc_abi_tensor *> table;
  gradc_program program{};
};

} // namespace gradc::tools
