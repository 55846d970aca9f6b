#pragma once

#include "runtime/cuda/Context.h"
#include "runtime/program/Program.h"

namespace gradc::rt::cuda {

/// The settings, rates and results that the runtime and the kernels exchange on each run. They pass
/// through pinned memory, so no copy waits. The context must be current for each call.
class Control {
public:
  static size_t bytesFor(const Program &program);

  Control(Context &context, Handle stream, const Program &program, std::byte *onDevice);

  /// Queues the upload of those of `host`, and points `device` at their copies.
  void send(const gradc_abi_frame &host, gradc_abi_frame &device);
  /// Queues the download of the results.
  void request();
  /// Waits for the latest request, and returns its status.
  int64_t await();
  void deliver(const gradc_abi_frame &host) const;

private:
  /// The parts of the loss follow, and then the rates.
  struct Head {
    gradc_abi_settings settings;
    gradc_abi_results results;
  };

  Head &head() const { return *static_cast<Head *>(pinned.get()); }
  std::byte *at(size_t offset) const { return static_cast<std::byte *>(pinned.get()) + offset; }

  Handle stream;
  std::byte *onDevice;
  size_t partBytes, rateBytes;
  std::shared_ptr<void> pinned, arrived;
};

} // namespace gradc::rt::cuda
