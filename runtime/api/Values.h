// Parameters and gradients by name and as flat buffers.
#pragma once

#include "runtime/trainer/State.h"

namespace gradc::rt {

void getParameter(const State &state, std::string_view name, const DLTensor &value);
void setParameter(State &state, std::string_view name, const DLTensor &value);
void getGradient(const State &state, std::string_view name, const DLTensor &value);
void setGradient(State &state, std::string_view name, const DLTensor &value);

struct FlatLayout {
  FlatLayout(const Program &program, gradc_flat which);

  std::vector<int64_t> offsets; ///< For each parameter; -1 if it is left out.
  size_t count = 0;
  uint64_t hash = 0;
};

void getFlat(const State &state, gradc_flat which, std::span<float> values);
void setFlat(State &state, gradc_flat which, std::span<const float> values);

} // namespace gradc::rt
