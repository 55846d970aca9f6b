#include "compiler/MemoryOverTime.h"

#include "compiler/JsonText.h"
#include "compiler/Pipeline.h"
#include "passes/plan/recompute/Timeline.h"

using namespace mlir;
namespace json = llvm::json;

namespace gradc {
namespace {

/// A kernel's result is that of the last node in it.
std::string nodeOf(const plan::Timeline::Step &step) {
  std::vector<std::string> nodes = nodesAt(step.op->getLoc());
  return nodes.empty() ? "" : jsonText(nodes.back());
}

json::Array tensorsAt(const plan::Timeline &timeline, size_t moment) {
  std::vector<std::pair<int64_t, size_t>> live;
  for (const plan::Timeline::Buffer &buffer : timeline.buffers)
    if (buffer.users.front() <= moment && moment <= buffer.users.back())
      live.emplace_back(buffer.bytes, buffer.users.front());
  if (int64_t own = timeline.steps[moment].ownBytes; own > 0)
    live.emplace_back(own, moment);
  llvm::stable_sort(live, [](const auto &a, const auto &b) { return a.first > b.first; });
  json::Array tensors;
  for (auto [bytes, writer] : live)
    tensors.push_back(json::Object{{"node", nodeOf(timeline.steps[writer])}, {"bytes", bytes}});
  return tensors;
}

} // namespace

json::Object describeMemoryOverTime(ModuleOp plan) {
  SymbolTable symbols(plan);
  plan::EntryOp entry;
  for (StringRef name : {"step", "train", "partial", "infer"})
    entry = entry ? entry : symbols.lookup<plan::EntryOp>(name);
  plan::Timeline timeline(entry, symbols);
  std::vector<int64_t> bytes = timeline.bytesInUse();
  auto isRepeat = [](const plan::Timeline::Step &step) { return step.op->hasAttr("repeat"); };
  return json::Object{
      {"entry", entry.getSymName()},
      {"bytes", json::Array(bytes)},
      {"repeats", llvm::count_if(timeline.steps, isRepeat)},
      {"peak", bytes.empty() ? json::Array()
                             : tensorsAt(timeline, llvm::max_element(bytes) - bytes.begin())}};
}

} // namespace gradc
