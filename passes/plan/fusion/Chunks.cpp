#include "passes/plan/fusion/Chunks.h"

namespace gradc::plan {
namespace {

using Kind = Statement::Kind;

int64_t pointsOf(const Group &group, bool reduced) {
  return graph::maxElements(graph::extentsAt(group.extents, group.loops(reduced)));
}

int64_t chunksForWorkers(const Group &group) {
  constexpr int64_t chunkPoints = 16384;
  constexpr int64_t chunkLength = 32;
  constexpr int64_t enoughRows = 16;
  constexpr int64_t maxChunks = 64;
  if (group.kind() != KernelKind::Reduction ||
      (group.reducesAlongRows() && pointsOf(group, false) >= enoughRows))
    return 1;
  return std::min({graph::maxElements(group.extents) / chunkPoints,
                   pointsOf(group, true) / chunkLength,
                   group.extents[group.loops(true).front()].upper(), maxChunks});
}

int64_t chunksForBlocks(const Group &group, int64_t enoughBlocks) {
  int64_t length = pointsOf(group, true);
  int64_t rows = std::max<int64_t>(pointsOf(group, false), 1);
  Kind kind = group.statements.front().kind;
  // A short row is sorted by counting, in one launch.
  if (kind == Kind::Sort)
    return length <= 2 * sortRadix ? 1
                                   : std::min(llvm::divideCeilSigned(length, sortRadix), sortRadix);
  if (!group.reduces() || (group.kind() != KernelKind::Reduction && kind != Kind::Scan))
    return 1;

  // A block takes this much of one row, or of as many neighbouring rows, before it pays to cut it.
  constexpr int64_t blockPoints = 8192, blockRows = 128;
  // A second launch costs more than this many steps of a thread do.
  constexpr int64_t shortRow = 256;
  int64_t sideBySide = group.reducesAlongRows() ? 1 : std::min(rows, blockRows);
  int64_t least = kind == Kind::Scan ? shortRow : blockPoints / sideBySide;
  return length <= shortRow
             ? 1
             : std::min(enoughBlocks / llvm::divideCeilSigned(rows, sideBySide), length / least);
}

} // namespace

int64_t chunksFor(const Group &group, const TargetFacts &facts) {
  return facts.residentBlocks > 0 ? chunksForBlocks(group, facts.residentBlocks)
                                  : chunksForWorkers(group);
}

int64_t workspaceBytesFor(const Group &group, int64_t chunks) {
  int64_t sums = llvm::count_if(group.statements, [](const Statement &statement) {
    return statement.kind == Kind::Reduce || statement.kind == Kind::Scan;
  });
  int64_t words = group.kind() == KernelKind::Sort ? (chunks * sortRadix) + pointsOf(group, true)
                                                   : chunks * sums;
  return words * pointsOf(group, false) * partialResultBytes;
}

} // namespace gradc::plan
