#include "runtime/platform/Watch.h"

#include "runtime/platform/Faults.h"

#include <atomic>

namespace gradc::rt {

/// Slots are reused and never freed, so that a signal handler can go through them without a lock.
struct Watch::Slot {
  std::atomic<bool> isTaken = true, hasChanged = false;
  std::atomic<const std::byte *> start = nullptr;
  std::atomic<size_t> size = 0;
  Slot *next = nullptr;
};

namespace {

std::atomic<Watch::Slot *> slots = nullptr;

bool mendWatched(const std::byte *address) {
  for (Watch::Slot *slot = slots; slot != nullptr; slot = slot->next) {
    const std::byte *start = slot->start;
    if (start == nullptr || address < start || address >= start + slot->size)
      continue;
    slot->hasChanged = true;
    return replaceByZeros({start, slot->size});
  }
  return false;
}

Watch::Slot *takeSlot() {
  for (Watch::Slot *slot = slots; slot != nullptr; slot = slot->next)
    if (!slot->isTaken.exchange(true))
      return slot;
  auto *slot = new Watch::Slot{.next = slots};
  while (!slots.compare_exchange_weak(slot->next, slot)) {
  }
  return slot;
}

} // namespace

Watch::Watch(std::shared_ptr<const Source> file) : source(std::move(file)), slot(takeSlot()) {
  [[maybe_unused]] static const bool catches = (catchReadFaults(mendWatched), true);
  slot->hasChanged = false;
  slot->size = source->bytes().size();
  slot->start = source->bytes().data();
}

Watch::~Watch() {
  slot->start = nullptr;
  slot->isTaken = false;
}

bool Watch::hasChanged() const {
  if (source->hasChanged())
    slot->hasChanged = true;
  return slot->hasChanged;
}

} // namespace gradc::rt
