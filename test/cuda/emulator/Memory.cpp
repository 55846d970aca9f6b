#include "Memory.h"

#include <cstring>
#include <sys/mman.h>

namespace gradc::emulator {
namespace {

/// The driver promises this alignment, so it gives no more.
constexpr size_t alignment = 256;
/// Keeps neighbours out of the reach of an overrun.
constexpr size_t gap = size_t{1} << 24;

} // namespace

Pages::Pages(size_t bytes, bool accessible)
    : start(static_cast<std::byte *>(mmap(nullptr, bytes,
                                          accessible ? PROT_READ | PROT_WRITE : PROT_NONE,
                                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))),
      bytes(bytes) {
  if (start == MAP_FAILED)
    throw Failure{CUDA_ERROR_OUT_OF_MEMORY};
}

Pages::~Pages() { munmap(start, bytes); }

void Clock::reportRace(Stamp earlier, const char *verb, bool writes) const {
  const char *action = writes ? "a race: it writes what " : "a race: it reads what ";
  if (earlier.time < block)
    violate(CUDA_ERROR_LAUNCH_FAILED, action, "another block ", verb);
  violate(CUDA_ERROR_LAUNCH_FAILED, action,
          earlier.thread == severalThreads ? "other threads"
                                           : "thread " + std::to_string(earlier.thread),
          " ", verb, ", with no barrier between");
}

Allocation::Allocation(size_t bytes)
    : contents(bytes + alignment, true), addresses(bytes + gap, false),
      shadowPages((bytes / 4 + 1) * sizeof(Word), true), data(contents.data() + alignment),
      address(reinterpret_cast<uint64_t>(addresses.data() + alignment)), bytes(bytes) {
  std::memset(data, poison, bytes);
}

uint64_t Memory::allocate(size_t bytes) {
  if (bytes == 0)
    violate(CUDA_ERROR_INVALID_VALUE, "an allocation of no bytes");
  if (bytes > freeBytes())
    throw Failure{CUDA_ERROR_OUT_OF_MEMORY};
  auto allocation = std::make_unique<Allocation>(bytes);
  const uint64_t address = allocation->address;
  byAddress[address] = std::move(allocation);
  used += bytes;
  report().facts["peak_bytes"] = std::max<int64_t>(report().facts["peak_bytes"], used);
  ++report().live["allocation"];
  return address;
}

void Memory::free(uint64_t address) {
  const auto found = byAddress.find(address);
  if (found == byAddress.end())
    violate(CUDA_ERROR_INVALID_VALUE, "not the start of a live allocation");
  used -= found->second->bytes;
  byAddress.erase(found);
  --report().live["allocation"];
}

const Allocation *Memory::near(uint64_t address) const {
  auto next = byAddress.upper_bound(address + alignment);
  if (next == byAddress.begin())
    return nullptr;
  const Allocation &allocation = *(--next)->second;
  return address + alignment < allocation.address + allocation.bytes + gap ? &allocation : nullptr;
}

const Allocation &Memory::require(uint64_t address, uint64_t bytes, CUresult code) const {
  const Allocation *allocation = near(address);
  if (allocation == nullptr)
    violate(code, "out of bounds: ", address, " is not an address on the device");
  if (!allocation->holds(address, bytes))
    violate(code, "out of bounds: ", bytes, " bytes at offset ",
            static_cast<int64_t>(address - allocation->address), " of an allocation of ",
            allocation->bytes);
  return *allocation;
}

} // namespace gradc::emulator
