#pragma once

#include <cstddef>
#include <functional>
#include <memory>

namespace gradc::rt {

size_t defaultTeamSize();

/// Threads that work together, also in a forked child. On Linux they are OpenMP's, which the rest
/// of the process shares. Elsewhere they are its own.
class Team {
public:
  using Body = std::function<void(size_t member)>;

  explicit Team(size_t size);

  /// Calls `body` with 0 on this thread and with 1 to `size - 1` on others, and waits for them. Any
  /// of the others may be left out.
  void run(const Body &body);

private:
  class Pool;

  size_t size;
  std::shared_ptr<Pool> pool;
};

} // namespace gradc::rt
