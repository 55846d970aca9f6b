#include "passes/plan/recompute/Search.h"

#include <queue>

namespace gradc::plan {
namespace {

/// A change must lower the pressure by this part, so the search ends.
constexpr double leastGain = 1.0 / 8192;
/// A buffer below this part of the peak, such as a norm's statistics, is not worth a repeat.
constexpr int64_t smallPart = 4096;

/// Drops a buffer that is kept, or keeps one that is not.
struct Move {
  size_t buffer;
  /// Also keeps what it is computed from, in place of computing that again too.
  bool keepsSources;
  /// The pressure that it took off for each unit of work, when it was last tried.
  double merit = 0;

  bool operator<(const Move &other) const {
    return std::tuple(merit, other.buffer, other.keepsSources) <
           std::tuple(other.merit, buffer, keepsSources);
  }
};

class Descent {
public:
  explicit Descent(const Replay &replay) : replay(replay) {
    const std::vector<Timeline::Buffer> &buffers = replay.timeline.buffers;
    current.kept.assign(buffers.size(), true);
    current.cost = replay.cost(current.kept);
    for (auto [i, buffer] : llvm::enumerate(buffers)) {
      if (!replay.canRecompute(i) || buffer.bytes < current.cost.peak / smallPart)
        continue;
      candidates.push_back(i);
      current.kept[i] = replay.isReadByBackward(i);
    }
  }

  /// Returns false once no move helps.
  bool advance() {
    // Merits mostly fall as moves are made, so only the best is tried again. Some rise, and a fresh
    // look at all finds those.
    for (bool isFresh = false;;) {
      if (queue.empty() || queue.top().merit < bestAtLastLook / 2) {
        if (std::exchange(isFresh, true))
          return false;
        lookAtAll();
        continue;
      }
      Move move = queue.top();
      queue.pop();
      std::optional<Choice> next = attempt(move);
      if (next && (queue.empty() || move.merit >= queue.top().merit) &&
          move.merit >= bestAtLastLook / 2) {
        current = std::move(*next);
        return true;
      }
      if (next)
        queue.push(move);
    }
  }

  Choice current;

private:
  std::optional<Choice> attempt(Move &move) const {
    auto isKept = [&](size_t buffer) { return current.kept[buffer]; };
    llvm::ArrayRef<size_t> sources = replay.sourcesOf(move.buffer);
    if (move.keepsSources && (!isKept(move.buffer) || llvm::all_of(sources, isKept)))
      return std::nullopt;
    Choice next{current.kept};
    next.kept[move.buffer].flip();
    for (size_t source : sources.take_front(move.keepsSources ? sources.size() : 0))
      next.kept[source] = true;
    next.cost = replay.cost(next.kept);
    double gain = current.cost.pressure - next.cost.pressure;
    if (gain <= leastGain * current.cost.pressure)
      return std::nullopt;
    move.merit = gain / std::max(next.cost.work - current.cost.work, 1.0);
    return next;
  }

  void lookAtAll() {
    queue = {};
    for (size_t buffer : candidates)
      for (bool keepsSources : {false, true})
        if (Move move{buffer, keepsSources}; attempt(move))
          queue.push(move);
    // A move that adds no work says nothing of what the others should reach.
    bestAtLastLook = 0;
    for (auto rest = queue; !rest.empty() && bestAtLastLook == 0; rest.pop())
      bestAtLastLook = rest.top().merit < 1 ? rest.top().merit : 0;
  }

  const Replay &replay;
  std::vector<size_t> candidates;
  std::priority_queue<Move> queue;
  double bestAtLastLook = 0;
};

} // namespace

void descend(const Replay &replay, llvm::function_ref<bool(const Choice &)> visit) {
  Descent descent(replay);
  while (descent.advance() && visit(descent.current)) {
  }
}

Choice relax(const Replay &replay, Choice choice, int64_t peak) {
  auto keeping = [&](size_t buffer) {
    Choice next{choice.kept};
    next.kept[buffer] = true;
    next.cost = replay.cost(next.kept);
    return next;
  };
  std::vector<std::pair<double, size_t>> byWork;
  for (size_t buffer = 0; buffer < choice.kept.size(); ++buffer)
    if (!choice.kept[buffer])
      byWork.emplace_back(keeping(buffer).cost.work, buffer);
  llvm::sort(byWork);
  for (auto [work, buffer] : byWork)
    if (Choice next = keeping(buffer); next.cost.peak <= peak && next.cost.work < choice.cost.work)
      choice = std::move(next);
  return choice;
}

} // namespace gradc::plan
