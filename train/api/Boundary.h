// What the calls of the C API share: null checks, and statuses in place of exceptions.
#pragma once

#include "train/feed/Dataset.h"

#include <gradc/train.h>

struct gradc_dataset {
  gradc::train::Dataset samples;
};

namespace gradc::train {

gradc_status guard(const auto &body) noexcept {
  try {
    body();
    return GRADC_OK;
  } catch (const std::bad_alloc &) {
    return gradc_report_error(GRADC_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception &error) {
    return gradc_report_error(statusOf(error), error.what());
  } catch (...) {
    return gradc_report_error(GRADC_INTERNAL_ERROR, "a callback threw an exception");
  }
}

template <typename T>
T *given(T *pointer, std::string_view name) {
  if (pointer == nullptr)
    refuse("the argument '", name, "' is a null pointer");
  return pointer;
}

template <typename T>
T orDefault(const T *options) {
  return options == nullptr ? T{} : *options;
}

} // namespace gradc::train
