#include "tools/machine/Together.h"

#include <algorithm>
#include <array>
#include <barrier>
#include <chrono>
#include <thread>
#include <vector>

namespace gradc::machine {

double secondsTogether(size_t threads, const std::function<void(size_t)> &work) {
  using Clock = std::chrono::steady_clock;
  constexpr size_t rounds = 15;
  std::array<Clock::time_point, rounds + 1> moments;
  size_t passed = 0;
  std::barrier together(threads, [&]() noexcept { moments[passed++] = Clock::now(); });
  {
    std::vector<std::jthread> workers;
    try {
      for (size_t thread = 0; thread < threads; ++thread)
        workers.emplace_back([&, thread] {
          together.arrive_and_wait();
          for (size_t round = 0; round < rounds; ++round) {
            work(thread);
            together.arrive_and_wait();
          }
        });
    } catch (...) {
      // Or the threads that did start would wait for the others for ever.
      for (size_t missing = workers.size(); missing < threads; ++missing)
        together.arrive_and_drop();
      throw;
    }
  }
  std::array<double, rounds> seconds;
  for (size_t round = 0; round < rounds; ++round)
    seconds[round] = std::chrono::duration<double>(moments[round + 1] - moments[round]).count();
  std::ranges::sort(seconds);
  return seconds[rounds / 2];
}

} // namespace gradc::machine
