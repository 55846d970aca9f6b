// The order of the steps of one block, kept legal while statements join groups.
#pragma once

#include "passes/plan/fusion/Group.h"
#include "passes/plan/fusion/WholeKernel.h"

#include <llvm/ADT/SetVector.h>

#include <list>

namespace gradc::plan {

class Schedule;

/// A kernel launch, a check, a binding, a host call, a branch or a loop.
struct Step {
  /// One of these is set for a launch.
  std::optional<Group> group;
  std::optional<WholeKernel> whole;
  /// Otherwise the graph op, the memory that it reads and fills, and a schedule for each of its
  /// regions.
  mlir::Operation *op = nullptr;
  llvm::SmallVector<Expr, 2> operands, results;
  std::list<Schedule> bodies;

  /// Steps run in this order. One placed right after another shares its first number.
  std::pair<int64_t, int64_t> position;
  /// The steps that have to run later.
  llvm::SmallVector<Step *> successors;
};

/// When a statement runs.
enum class Timing : uint8_t {
  /// In an earlier group if it can, and otherwise last.
  Usual,
  /// The same, but otherwise as soon as its operands exist, so that they need not stay in memory.
  Early,
  /// In the last group or after it, so that its result need not stay in memory.
  Late,
  /// As usual, or with a recent step that reads the same. That saves a trip through memory, and
  /// keeps the result there for longer.
  WithSiblings,
};

class Schedule {
public:
  /// Adds a group of one statement.
  void add(Group group, Timing timing, const TargetFacts &facts);
  /// Adds any other step, once its bodies are complete.
  void add(std::unique_ptr<Step> step);

  /// Sorts the steps, drops dead ones and marks the buffers that need memory. Call it on later
  /// schedules first.
  void finish();
  llvm::ArrayRef<std::unique_ptr<Step>> steps() const { return all; }

private:
  using Steps = llvm::SmallSetVector<Step *, 4>;
  struct Effects {
    llvm::SmallSetVector<Buffer *, 8> reads, writes;
  };

  static Effects effectsOf(const Step &step);
  Steps predecessorsOf(const Effects &effects, bool overwrites);
  void record(Step &step, const Effects &effects, const Steps &predecessors);
  /// The steps that a group would gain from joining, the best first.
  llvm::SmallVector<Step *> hostsFor(const Group &group, const Effects &effects,
                                     const Steps &predecessors, Timing timing);
  Step *join(const Group &group, llvm::ArrayRef<Step *> hosts, const Steps &predecessors,
             const TargetFacts &facts);

  std::vector<std::unique_ptr<Step>> all;
  llvm::DenseMap<Buffer *, Steps> readers, writers;
  Effects total;
  Step *latest = nullptr;
  Step *lastCheck = nullptr;
  /// The last binding or guard of a dimension. No later group runs before it, since any may name
  /// that.
  Step *barrier = nullptr;
  Step *lastScalars = nullptr;
  int64_t clock = 0;
};

} // namespace gradc::plan
