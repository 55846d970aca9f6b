#include "passes/plan/fusion/Schedule.h"

#include "dialects/graph/ComputedExtents.h"

#include "dialects/plan/Slots.h"

using namespace mlir;

namespace gradc::plan {
namespace {

std::pair<int64_t, int64_t> latestOf(ArrayRef<Step *> steps) {
  std::pair<int64_t, int64_t> latest;
  for (const Step *step : steps)
    latest = std::max(latest, step->position);
  return latest;
}

void forEachRead(const WholeKernel &kernel, function_ref<void(Buffer *)> visit) {
  for (const Stored &operand : kernel.reads)
    visit(operand.load->buffer);
  for (ArrayRef<Expr> pass : kernel.formulas)
    for (const Expr &formula : pass)
      walk(formula, [&](const ExprNode &node) {
        if (node.buffer)
          visit(node.buffer);
      });
}

/// Marks the buffers of a kernel as needing memory, unless no step reads what it writes.
bool keepIfLive(const WholeKernel &kernel) {
  if (llvm::none_of(kernel.writes,
                    [](const Stored &result) { return result.load->buffer->stored; }))
    return false;
  forEachRead(kernel, [](Buffer *buffer) { buffer->stored = true; });
  return true;
}

} // namespace

Schedule::Effects Schedule::effectsOf(const Step &step) {
  Effects effects;
  if (step.group) {
    for (const Statement &statement : step.group->statements) {
      effects.writes.insert(statement.buffer);
      statement.forEachNode([&](const ExprNode &node) {
        if (node.buffer)
          effects.reads.insert(node.buffer);
      });
    }
  }
  if (step.whole) {
    forEachRead(*step.whole, [&](Buffer *buffer) { effects.reads.insert(buffer); });
    for (const Stored &result : step.whole->writes)
      effects.writes.insert(result.load->buffer);
  }
  for (const Expr &operand : step.operands)
    effects.reads.insert(operand->buffer);
  for (const Expr &result : step.results)
    effects.writes.insert(result->buffer);
  auto outside = [&](Buffer *buffer) { return buffer->loop == &step ? buffer->stacked : buffer; };
  for (const Schedule &body : step.bodies) {
    effects.reads.insert_range(llvm::map_range(body.total.reads, outside));
    effects.writes.insert_range(llvm::map_range(body.total.writes, outside));
  }
  return effects;
}

Schedule::Steps Schedule::predecessorsOf(const Effects &effects, bool overwrites) {
  Steps predecessors;
  if (barrier)
    predecessors.insert(barrier);
  for (Buffer *buffer : effects.reads)
    predecessors.insert_range(writers[buffer]);
  for (Buffer *buffer : effects.writes) {
    predecessors.insert_range(readers[buffer]);
    if (overwrites)
      predecessors.insert_range(writers[buffer]);
    if (lastCheck && buffer->kind == Buffer::Kind::Slot && persists(buffer->slot))
      predecessors.insert(lastCheck);
  }
  return predecessors;
}

void Schedule::record(Step &step, const Effects &effects, const Steps &predecessors) {
  for (Step *predecessor : predecessors)
    if (predecessor != &step)
      predecessor->successors.push_back(&step);
  for (Buffer *buffer : effects.reads)
    readers[buffer].insert(&step);
  for (Buffer *buffer : effects.writes)
    writers[buffer].insert(&step);
  total.reads.insert_range(effects.reads);
  total.writes.insert_range(effects.writes);
}

SmallVector<Step *> Schedule::hostsFor(const Group &group, const Effects &effects,
                                       const Steps &predecessors, Timing timing) {
  if (timing == Timing::Late)
    return SmallVector<Step *>(latest ? 1 : 0, latest);
  SmallVector<Step *> hosts(predecessors.getArrayRef());
  llvm::sort(hosts, [](const Step *a, const Step *b) { return a->position > b->position; });
  // Reductions of the same data share a pass over it, and so do results for the caller.
  constexpr size_t recentReaders = 4;
  if (group.reduces() || group.statements.front().buffer->kind == Buffer::Kind::Slot)
    for (Buffer *buffer : effects.reads)
      llvm::append_range(hosts,
                         llvm::reverse(readers[buffer].getArrayRef().take_back(recentReaders)));
  constexpr int64_t recentSteps = 8;
  for (Buffer *buffer : effects.reads)
    for (Step *reader :
         readers[buffer].getArrayRef().take_back(timing == Timing::WithSiblings ? 1 : 0))
      if (reader->position.first + recentSteps >= clock)
        hosts.push_back(reader);
  // Other work joins only the latest step, or its result would be in memory for longer.
  if (latest)
    hosts.push_back(latest);
  // A launch costs more than any scalar does.
  if (group.extents.empty() && lastScalars)
    hosts.push_back(lastScalars);
  return hosts;
}

Step *Schedule::join(const Group &group, ArrayRef<Step *> hosts, const Steps &predecessors,
                     const TargetFacts &facts) {
  auto ready = latestOf(predecessors.getArrayRef());
  for (Step *host : hosts) {
    if (!host->group)
      continue;
    // A host that runs too early may wait, if nothing needs it in the meantime.
    auto position = host->position >= ready ? host->position : std::pair(ready.first, clock + 1);
    if (position != host->position &&
        llvm::any_of(host->successors, [&](const Step *step) { return step->position < position; }))
      continue;
    if (std::optional<Group> merged = merge(*host->group, group, facts)) {
      host->group = std::move(merged);
      host->position = position;
      ++clock;
      return host;
    }
  }
  return nullptr;
}

void Schedule::add(Group group, Timing timing, const TargetFacts &facts) {
  auto step = std::make_unique<Step>();
  step->group = std::move(group);
  const Statement &statement = step->group->statements.front();
  Effects effects = effectsOf(*step);
  Steps predecessors = predecessorsOf(effects, statement.overwrites);
  if (Step *host = join(*step->group, hostsFor(*step->group, effects, predecessors, timing),
                        predecessors, facts))
    return record(*host, effects, predecessors);

  bool early = timing == Timing::Early;
  // Scalars take no memory, and a late one would keep its user from joining an earlier group.
  if (step->group->extents.empty()) {
    early = true;
    lastScalars = step.get();
  }
  ++clock;
  step->position = early ? std::pair(latestOf(predecessors.getArrayRef()).first, clock)
                         : std::pair(clock, int64_t{0});
  record(*step, effects, predecessors);
  latest = early ? latest : step.get();
  all.push_back(std::move(step));
}

void Schedule::add(std::unique_ptr<Step> step) {
  Effects effects = effectsOf(*step);
  step->position = {++clock, 0};
  latest = step.get();
  record(*step, effects, predecessorsOf(effects, /*overwrites=*/true));
  bool binds = isa_and_nonnull<graph::BindOp>(step->op);
  if (binds || (step->op && step->op->hasAttr(graph::guardMark)))
    barrier = step.get();
  if ((step->bodies.empty() && !step->whole && !binds) ||
      llvm::any_of(step->bodies, [](const Schedule &body) { return body.lastCheck; }))
    lastCheck = step.get();
  all.push_back(std::move(step));
}

void Schedule::finish() {
  llvm::sort(all, [](const auto &a, const auto &b) { return a->position < b->position; });
  for (const std::unique_ptr<Step> &step : llvm::reverse(all)) {
    if (step->group)
      step->group->keepLiveStatements();
    if (step->whole && !keepIfLive(*step->whole))
      step->whole.reset();
    for (const Expr &operand : step->operands)
      operand->buffer->stored = true;
    for (Schedule &body : step->bodies)
      body.finish();
  }
  llvm::erase_if(all, [](const auto &step) {
    return step->group ? step->group->statements.empty() : !step->whole && !step->op;
  });
}

} // namespace gradc::plan
