#include "runtime/platform/Watch.h"

#include <atomic>
#include <csignal>
#include <mutex>
#include <sys/mman.h>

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
/// The application's, which gets every other fault.
struct sigaction earlierAction;

void replaceByZeros(int signal, siginfo_t *fault, void *context) {
  const auto *address = static_cast<const std::byte *>(fault->si_addr);
  for (Watch::Slot *slot = slots; slot != nullptr; slot = slot->next) {
    const std::byte *start = slot->start;
    if (start == nullptr || address < start || address >= start + slot->size)
      continue;
    slot->hasChanged = true;
    if (mmap(const_cast<std::byte *>(start), slot->size, PROT_READ,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED)
      return;
  }
  if ((earlierAction.sa_flags & SA_SIGINFO) != 0) {
    earlierAction.sa_sigaction(signal, fault, context);
  } else if (earlierAction.sa_handler != SIG_DFL && earlierAction.sa_handler != SIG_IGN) {
    earlierAction.sa_handler(signal);
  } else {
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }
}

void catchFaults() {
  struct sigaction action{};
  action.sa_sigaction = replaceByZeros;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, &earlierAction);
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
  static std::once_flag once;
  std::call_once(once, catchFaults);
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
