#include "runtime/platform/Team.h"

#include <atomic>
#include <optional>
#include <pthread.h>
#include <thread>

// libgomp is called by its ABI, because Clang's -fopenmp would tie applications to LLVM's libomp.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
void GOMP_parallel(void (*body)(void *), void *data, unsigned threads, unsigned flags);
int omp_get_max_threads();
int omp_get_thread_num();
}
// NOLINTEND(readability-identifier-naming)

namespace gradc::rt {
namespace {

using Body = Team::Body;

struct ParallelRegion {
  const Body *body = nullptr;
  size_t first = 0;
  size_t count = 0;

  void run() {
    // Always the whole team: libgomp allocates, and ends threads, whenever its size changes.
    GOMP_parallel(
        [](void *data) {
          const auto &self = *static_cast<ParallelRegion *>(data);
          (*self.body)(self.first + omp_get_thread_num());
        },
        this, count, 0);
  }
};

/// libgomp keeps a pool for each thread that has opened a region. After a fork, the one thread that
/// is left would wait for its pool for ever. This new thread opens regions for it.
class Deputy {
public:
  Deputy() {
    std::thread([this] {
      for (;;) {
        busy.wait(false);
        region.run();
        setBusy(false);
      }
    }).detach();
  }

  void run(size_t size, const Body &body) {
    region = {&body, 1, size - 1};
    setBusy(true);
    body(0);
    busy.wait(true);
  }

private:
  void setBusy(bool now) {
    busy = now;
    busy.notify_all();
  }

  ParallelRegion region;
  std::atomic<bool> busy = false;
};

// Only the thread that forked uses the deputy, which lasts as long as the process.
std::optional<pthread_t> threadThatForked;
Deputy *deputy = nullptr;

// Before any trainer exists, since the pool may be one that the application's own regions made.
[[maybe_unused]] const int watchesForks = pthread_atfork(nullptr, nullptr, [] {
  threadThatForked = pthread_self();
  deputy = nullptr;
});

} // namespace

size_t defaultTeamSize() { return omp_get_max_threads(); }

Team::Team(size_t size) : size(size) {}

void Team::run(const Body &body) {
  if (!threadThatForked || pthread_equal(*threadThatForked, pthread_self()) == 0) {
    ParallelRegion{&body, 0, size}.run();
    return;
  }
  if (deputy == nullptr)
    deputy = new Deputy;
  deputy->run(size, body);
}

} // namespace gradc::rt
