// How threads hand work to each other.
#pragma once

#include <atomic>
#include <cstdint>
#include <thread>

#if defined(__x86_64__) || defined(_M_X64)
#include <emmintrin.h>
#endif

namespace gradc::rt {

/// Tells the processor that this thread is spinning.
inline void relaxCpu() {
#if defined(__x86_64__) || defined(_M_X64)
  _mm_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

#ifdef _WIN32
// MinGW's std::atomic::wait loses a wake-up now and then.
void sleepWhile(const void *word, uint32_t old);
void wakeAll(void *word);
#else
void sleepWhile(const auto *word, auto old) { word->wait(old); }
void wakeAll(auto *word) { word->notify_all(); }
#endif

/// Spins while a change is likely to come soon, then yields in case the thread that has to make it
/// is waiting for this processor, and at last sleeps.
template <typename T>
T awaitChange(const std::atomic<T> &value, T old) {
  static_assert(sizeof(value) == sizeof(uint32_t));
  constexpr int spins = 1000;
  constexpr int yields = 2000;
  for (int attempt = 0;; ++attempt) {
    if (const T now = value.load(std::memory_order_acquire); now != old)
      return now;
    if (attempt < spins)
      relaxCpu();
    else if (attempt < spins + yields)
      std::this_thread::yield();
    else
      sleepWhile(&value, old);
  }
}

template <typename T>
void announce(std::atomic<T> &value, T now) {
  value.store(now);
  wakeAll(&value);
}

} // namespace gradc::rt
