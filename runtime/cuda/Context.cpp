#include "runtime/cuda/Context.h"

#include <array>

namespace gradc::rt::cuda {
namespace {

void *pointerTo(Address address) {
  return reinterpret_cast<void *>(address); // NOLINT(performance-no-int-to-ptr)
}

} // namespace

int countDevices() {
  const int status = driver().cuInit(0);
  if (status != Success && status != NoDevice)
    fail(GRADC_INCOMPATIBLE, "the CUDA driver does not start: cuInit failed with ",
         driverErrorName(status));
  int count = 0;
  if (status == Success)
    GRADC_CUDA(cuDeviceGetCount, &count);
  return count;
}

Context::Context(int ordinal, int64_t capability) {
  const int count = countDevices();
  if (count == 0)
    fail(GRADC_INCOMPATIBLE,
         "there is no CUDA device: check CUDA_VISIBLE_DEVICES, or compile with --target cpu");
  if (ordinal < 0 || ordinal >= count)
    fail(GRADC_INCOMPATIBLE, "there is no CUDA device ", ordinal, " among ", count);
  GRADC_CUDA(cuDeviceGet, &device, ordinal);
  std::array<char, 256> name{};
  GRADC_CUDA(cuDeviceGetName, name.data(), name.size() - 1, device);
  title = concat("CUDA device ", ordinal, " (", name.data(), ")");

  int major = 0;
  int minor = 0;
  GRADC_CUDA(cuDeviceGetAttribute, &major, CapabilityMajor, device);
  GRADC_CUDA(cuDeviceGetAttribute, &minor, CapabilityMinor, device);
  ownCapability = (10 * major) + minor;
  if (ownCapability < capability)
    fail(GRADC_INCOMPATIBLE, title, " has compute capability ", major, ".", minor,
         ", and the program needs ", capability / 10, ".", capability % 10,
         ": compile with an older --cuda-arch, or use a newer device");
  GRADC_CUDA(cuDevicePrimaryCtxRetain, &primary, device);
}

Context::Current::Current(const Context &context) {
  GRADC_CUDA(cuCtxPushCurrent_v2, context.primary);
}

Context::Current::~Current() {
  Handle popped = nullptr;
  driver().cuCtxPopCurrent_v2(&popped);
}

void Context::quietly(const auto &release) const {
  // This fails at exit, when the driver has shut down and freed everything itself.
  if (driver().cuCtxPushCurrent_v2(primary) != Success)
    return;
  if (idle != nullptr)
    driver().cuEventSynchronize(idle);
  release();
  Handle popped = nullptr;
  driver().cuCtxPopCurrent_v2(&popped);
}

Context::~Context() {
  if (idle != nullptr)
    quietly([&] { driver().cuEventDestroy_v2(idle); });
  driver().cuDevicePrimaryCtxRelease_v2(device);
}

std::shared_ptr<void> Context::own(Handle handle, int (*destroy)(Handle)) {
  return {handle, [self = shared_from_this(), destroy](Handle owned) {
            self->quietly([&] { destroy(owned); });
          }};
}

std::shared_ptr<void> Context::createStream() {
  Handle stream = nullptr;
  // Otherwise the application's use of the default stream would break a capture.
  GRADC_CUDA(cuStreamCreate, &stream, NonBlockingStream);
  return own(stream, driver().cuStreamDestroy_v2);
}

std::shared_ptr<void> Context::createEvent() {
  Handle event = nullptr;
  GRADC_CUDA(cuEventCreate, &event, UntimedEvent);
  return own(event, driver().cuEventDestroy_v2);
}

std::shared_ptr<void> Context::allocatePinned(size_t bytes) {
  void *memory = nullptr;
  GRADC_CUDA(cuMemAllocHost_v2, &memory, bytes);
  return own(memory, driver().cuMemFreeHost);
}

void Context::markBusy(Handle stream) {
  if (idle == nullptr)
    GRADC_CUDA(cuEventCreate, &idle, UntimedEvent);
  GRADC_CUDA(cuEventRecord, idle, stream);
}

void Context::drain() const {
  quietly([] {});
}

std::shared_ptr<void> Context::addTwin(std::byte *host, size_t bytes) {
  std::shared_ptr<void> owner(host, [self = shared_from_this()](void *block) {
    Address twin = 0;
    {
      const std::scoped_lock lock(self->mutex);
      twin = self->byHost[addressOf(block)].start;
      self->byHost.erase(addressOf(block));
      self->byTwin.erase(twin);
    }
    if (twin != 0)
      self->quietly([&] { driver().cuMemFree_v2(twin); });
  });
  const std::scoped_lock lock(mutex);
  byHost[addressOf(host)] = {0, bytes};
  return owner;
}

Address Context::allocate(size_t bytes) const {
  const Current current(*this);
  Address twin = 0;
  const int status = driver().cuMemAlloc_v2(&twin, std::max<size_t>(bytes, 1));
  if (status == OutOfMemory) {
    size_t available = 0;
    size_t total = 0;
    GRADC_CUDA(cuMemGetInfo_v2, &available, &total);
    fail(GRADC_OUT_OF_MEMORY, "cannot allocate ", bytes, " bytes of memory on ", title,
         ", which has ", available, " of ", total,
         " free: compile with smaller dimensions, or train fewer parameters");
  }
  checkDriver(status, "cuMemAlloc_v2");
  return twin;
}

Context::Ranges::iterator Context::find(Ranges &ranges, const void *pointer, size_t bytes) {
  auto found = ranges.upper_bound(addressOf(pointer));
  if (found == ranges.begin())
    return ranges.end();
  --found;
  return addressOf(pointer) - found->first + bytes <= found->second.bytes ? found : ranges.end();
}

void *Context::twinOf(const void *host, size_t bytes) {
  const std::scoped_lock lock(mutex);
  const auto found = find(byHost, host, bytes);
  if (found == byHost.end())
    return nullptr;
  auto &[start, twin] = *found;
  if (twin.start == 0) {
    twin.start = allocate(twin.bytes);
    byTwin[twin.start] = {start, twin.bytes};
  }
  return pointerTo(twin.start + (addressOf(host) - start));
}

void *Context::hostOf(const void *twin, size_t bytes) {
  const std::scoped_lock lock(mutex);
  const auto found = find(byTwin, twin, bytes);
  return found == byTwin.end() ? nullptr
                               : pointerTo(found->second.start + (addressOf(twin) - found->first));
}

} // namespace gradc::rt::cuda
