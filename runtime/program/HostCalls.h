#pragma once

#include "runtime/program/Program.h"

#include <vector>

namespace gradc::rt {

inline size_t tensorCount(const gradc_abi_host_call &call) {
  return (call.input_count + call.output_count) * (call.backward != 0 ? 2 : 1);
}

/// Joins a program's host calls to the application's callbacks. Allocates only when made, and to
/// report a failure.
class HostCalls {
public:
  /// Fails with a list of every callback that is missing.
  HostCalls(const Program &program, const gradc_options &options);

  /// As gradc_abi_frame.host. It must not throw, since generated code is on the stack.
  int64_t run(int64_t call, void *const *data, const int64_t *extents) noexcept;
  /// Throws what made the latest call fail.
  [[noreturn]] void failLatest() const;

  bool isInCallback() const { return inCallback; }

private:
  struct Callback {
    gradc_host_function function;
    void *context;
  };

  std::span<const gradc_abi_host_call *const> calls;
  std::vector<Callback> callbacks;
  std::vector<DLTensor> views;
  bool inCallback = false;
  const gradc_abi_host_call *latest = nullptr;
  std::array<char, 1024> message{};
};

} // namespace gradc::rt
