#include "codegen/cuda/attention/Tiling.h"

#include "codegen/cuda/attention/WarpProducts.h"

#include <mlir/IR/Matchers.h>

using namespace mlir;
using gradc::plan::AttentionPart;

namespace gradc::codegen::cuda {
namespace {

/// The shared memory that a block may have on any device, and on any from Ampere on.
constexpr int64_t anywhereBytes = int64_t{64} << 10, ampereBytes = int64_t{99} << 10;

int64_t rowBytesOf(ArrayRef<Value> tensors) {
  int64_t bytes = 0;
  for (Value tensor : tensors)
    bytes += SharedRows::pitchOf(widthOf(tensor), graph::elementOf(tensor));
  return bytes;
}

} // namespace

int64_t widthOf(Value memref) { return plan::viewOf(memref).getExtents().back().constant(); }

AttentionTiling::AttentionTiling(plan::AttentionPartOp op, int64_t capability)
    : op(op), part(op.getPart()), passes(passesOf(op->getParentOfType<plan::KernelOp>())),
      query(op.getReads()[0]), key(op.getReads()[1]), value(op.getReads()[2]) {
  element = graph::elementOf(query);
  if (graph::elementOf(op.getReads().back()).isInteger())
    blocks = op.getReads().back();
  ShapeRef queries = plan::viewOf(query).getExtents();
  ShapeRef keys = plan::viewOf(key).getExtents();
  group = floorDiv(queries[1], keys[1]);
  ownLength = queries[2];
  streamedLength = keys[2];
  own = {query};
  streamed = {key, value};
  if (part != AttentionPart::Forward)
    own.push_back(op.getReads()[3]);
  if (part == AttentionPart::Keys) {
    std::swap(own, streamed);
    std::swap(ownLength, streamedLength);
  }
  drops = !matchPattern(passes[1].op.getBody()->getTerminator()->getOperand(0), m_OneFloat());
  choose(capability >= ampere ? ampereBytes : anywhereBytes);
}

int64_t AttentionTiling::threads() const { return warps * warpThreads; }
int64_t AttentionTiling::ownBytes() const { return ownRows() * rowBytesOf(own); }

int64_t AttentionTiling::stepBytes() const {
  return stepRows * (rowBytesOf(streamed) + (part == AttentionPart::Keys ? 4 * rowTermCount : 0));
}

Shape AttentionTiling::grid() const {
  ShapeRef extents = plan::viewOf(own.front()).getExtents();
  return {extents[0], extents[1], ceilDiv(max(ownLength, 0), ownRows()), columnParts};
}

/// Those of one thread that hold matrices.
int64_t AttentionTiling::registers() const {
  int64_t results = part == AttentionPart::Forward ? widthOf(value) : widthOf(query);
  if (part == AttentionPart::Keys)
    results += widthOf(value);
  int64_t columns = (results / columnParts) + (std::ssize(own) * stepRows);
  if (holds)
    for (Value tensor : own)
      columns += widthOf(tensor) * graph::byteWidth(element) / 4;
  return columns * warpRows / warpThreads;
}

void AttentionTiling::choose(int64_t mostBytes) {
  // The rest of a thread's 255 go to addresses, masks and the operands on their way.
  int64_t budget = element.isBF16() && !drops ? 160 : 128;

  // Larger tiles use each operand that they fetch from shared memory more often.
  static constexpr std::pair<int64_t, int64_t> tiles[] = {
      {32, 64}, {32, 32}, {16, 64}, {16, 32}, {16, 16}};
  for (int64_t parts : {1, 2, 4, 8}) {
    columnParts = parts;
    for (int64_t count : {4, 2, 1}) {
      for (auto [rows, step] : tiles) {
        std::tie(warps, warpRows, stepRows) = std::tuple(count, rows, step);
        bool wasteful = (rows > tileRows && ownLength.upper() <= ownRows() / 2) ||
                        (step > tileRows && streamedLength.upper() <= step / 2);
        if (wasteful || registers() > budget || sharedBytes() > mostBytes)
          continue;
        holds = element.isBF16();
        holds = registers() <= budget && holds;
        return;
      }
    }
  }
  throw Error("the heads of this attention are too wide for a GPU's kernels: compile with "
              "--disable-pass plan-stream-attention");
}

} // namespace gradc::codegen::cuda
