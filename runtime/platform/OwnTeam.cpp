#include "runtime/platform/Digits.h"
#include "runtime/platform/Process.h"
#include "runtime/platform/Team.h"
#include "runtime/platform/Waiting.h"

#include <system_error>
#include <vector>

namespace gradc::rt {

class Team::Pool {
  enum Duty : uint32_t { Idle, Called, Working, Dismissed };

  /// A thread holds its own seat, since in a browser it may start only after its team has ended.
  struct alignas(128) Seat {
    std::atomic<Duty> state = Idle;
    const Team::Body *body = nullptr;
    std::thread thread;

    void serve(size_t member) {
      while (awaitChange(state, Idle) != Dismissed) {
        if (Duty expected = Called; state.compare_exchange_strong(expected, Working)) {
          (*body)(member);
          announce(state, Idle);
        }
      }
    }
  };

public:
  explicit Pool(size_t size) {
    seats.reserve(size);
    for (size_t member = 1; member < size; ++member) {
      auto seat = std::make_shared<Seat>();
      try {
        seat->thread = std::thread([seat, member] { seat->serve(member); });
      } catch (const std::system_error &) {
        break; // The system has no more threads, or none at all.
      }
      seats.push_back(std::move(seat));
    }
  }
  Pool(const Pool &) = delete;
  Pool &operator=(const Pool &) = delete;

  ~Pool() {
    if (wasForked())
      return;
    for (const auto &seat : seats)
      announce(seat->state, Dismissed);
    for (const auto &seat : seats) {
#ifdef __EMSCRIPTEN__
      seat->thread.detach(); // One starts only when the page is idle.
#else
      seat->thread.join();
#endif
    }
  }

  /// A child has none of the threads.
  bool wasForked() const { return process != processId(); }

  void run(const Body &body) const {
    for (const auto &seat : seats) {
      seat->body = &body;
      announce(seat->state, Called);
    }
    body(0);
    // One that has not come by now is no longer needed.
    for (const auto &seat : seats)
      if (Duty expected = Called; !seat->state.compare_exchange_strong(expected, Idle))
        awaitChange(seat->state, Working);
  }

private:
  std::vector<std::shared_ptr<Seat>> seats;
  int64_t process = processId();
};

size_t defaultTeamSize() {
  static const size_t size = [] {
    const std::string list = environmentVariable("OMP_NUM_THREADS");
    const size_t asked = parseNumber<size_t>(list.substr(0, list.find(','))).value_or(0);
    return asked == 0 ? fastProcessors() : asked;
  }();
  return size;
}

Team::Team(size_t size) : size(size), pool(std::make_shared<Pool>(size)) {}

void Team::run(const Body &body) {
  if (pool->wasForked())
    pool = std::make_shared<Pool>(size);
  pool->run(body);
}

} // namespace gradc::rt
