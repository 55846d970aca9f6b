#pragma once

#include "runtime/program/Program.h"

#include <memory>

namespace gradc::rt {

/// An accelerator. Each block of a trainer has a twin on it, and the runtime names device memory by
/// the host address at the same offset. The host's side is touched only to read or write state.
class Device {
public:
  /// The workspace that a trainer's libraries share: what NVIDIA recommends for cuBLAS from Hopper
  /// on.
  static constexpr size_t libraryBytes = size_t{32} << 20;

  virtual ~Device() = default;

  /// The twin takes memory from its first use. It lasts as long as the result, which may outlive
  /// this
  /// object.
  virtual std::shared_ptr<void> addTwin(std::byte *host, size_t bytes) = 0;
  virtual void upload(const void *host, size_t bytes) = 0;
  virtual void download(void *host, size_t bytes) = 0;
  /// An address within a block stands for its twin. Any other is the caller's, on either side.
  virtual void copy(void *to, const void *from, size_t bytes) = 0;
  /// Copies an input from the host while earlier work still runs. `landing` is memory of a block
  /// that serves this input alone, and `capacity` the most bytes that it ever has.
  virtual void stage(void *to, void *landing, const void *from, size_t bytes, size_t capacity) = 0;
  virtual void zero(void *host, size_t bytes) = 0;
  /// Waits for the work that the application has queued, which may produce its tensors.
  virtual void awaitApplication() = 0;

  /// Takes a frame as it would be for the CPU, and returns as a partition does. Once the results
  /// are known, the rest of the work may go on after it has returned.
  virtual int64_t run(gradc_abi_partition partition, const gradc_abi_frame &frame, bool waits) = 0;
};

/// Null for a program that runs on the CPU.
std::unique_ptr<Device> openDevice(const Program &program, const gradc_options &options);
/// 0 without the library gradc::cuda.
int countDevices();

} // namespace gradc::rt

/// Defined by the library gradc::cuda. The caller owns the result.
extern "C" gradc::rt::Device *gradc_open_cuda(const gradc::rt::Program &program,
                                              const gradc_options &options);
extern "C" int gradc_count_cuda_devices();
