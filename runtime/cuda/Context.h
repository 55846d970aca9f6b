#pragma once

#include "runtime/cuda/Libraries.h"

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

namespace gradc::rt::cuda {

/// It starts the driver.
int countDevices();

/// A device's primary context, which CUDA's own runtime shares, and the memory that we hold in it.
class Context : public std::enable_shared_from_this<Context> {
public:
  /// Fails unless the device exists and has at least this compute capability.
  Context(int ordinal, int64_t capability);
  Context(const Context &) = delete;
  Context &operator=(const Context &) = delete;
  ~Context();

  /// While it lives, the context is this thread's current one.
  class Current {
  public:
    explicit Current(const Context &context);
    Current(const Current &) = delete;
    Current &operator=(const Current &) = delete;
    ~Current();
  };

  /// As 90 for sm_90.
  int64_t capability() const { return ownCapability; }

  /// Makes a handle of this context that calls `destroy` within it, from any thread.
  std::shared_ptr<void> own(Handle handle, int (*destroy)(Handle));
  // The context must be current for these four.
  std::shared_ptr<void> createStream();
  std::shared_ptr<void> createEvent();
  std::shared_ptr<void> allocatePinned(size_t bytes);
  /// Says that the stream has work that nobody waits for. Nothing is released before it is done.
  void markBusy(Handle stream);
  void drain() const;

  /// As Device::addTwin.
  std::shared_ptr<void> addTwin(std::byte *host, size_t bytes);
  /// Null unless these bytes lie within a block that has a twin, which this allocates on first use.
  void *twinOf(const void *host, size_t bytes = 0);
  void *hostOf(const void *twin, size_t bytes);

private:
  struct Counterpart {
    /// 0 until it is allocated.
    Address start;
    size_t bytes;
  };
  using Ranges = std::map<Address, Counterpart>;

  static Ranges::iterator find(Ranges &ranges, const void *pointer, size_t bytes);
  Address allocate(size_t bytes) const;
  /// For releasing, which has nobody to report a failure to.
  void quietly(const auto &release) const;

  int device = 0;
  Handle primary = nullptr;
  Handle idle = nullptr;
  int64_t ownCapability = 0;
  std::string title;
  /// A run state may be dropped on any thread.
  std::mutex mutex;
  Ranges byHost;
  Ranges byTwin;
};

} // namespace gradc::rt::cuda
