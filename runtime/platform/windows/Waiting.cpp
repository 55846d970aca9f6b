#include "runtime/platform/Waiting.h"

#include "runtime/platform/windows/Windows.h"

namespace gradc::rt {

void sleepWhile(const void *word, uint32_t old) {
  WaitOnAddress(const_cast<void *>(word), &old, sizeof(old), INFINITE);
}

void wakeAll(void *word) { WakeByAddressAll(word); }

} // namespace gradc::rt
