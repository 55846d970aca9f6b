// Sums of rows in segments. A thread adds up one chunk of rows, and a second launch adds to each
// segment what later chunks found of it. So one long segment takes no longer than many short ones.
#include "codegen/cuda/Mapping.h"
#include "codegen/cuda/Team.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace gradc::codegen::cuda {
namespace {

using plan::segmentChunk;

/// The sizes of a plan.add_segments.
struct SegmentShape {
  SegmentShape(plan::AddSegmentsOp op, const DenseSet<Value> &misaligned) : op(op) {
    constexpr int64_t widest = 4;
    plan::ViewAttr values = plan::viewOf(op.getReads()[0]);
    rows = max(values.getExtents()[0], 0);
    chunks = ceilDiv(rows, segmentChunk);
    if (values.getStrides()[1] == 1 && exactDiv(values.getStrides()[0], widest) &&
        exactDiv(values.getExtents()[1], widest) &&
        llvm::none_of(op->getOperands(), [&](Value v) { return misaligned.contains(v); }))
      lanes = {.width = widest, .aligned = true};
    vectors = floorDiv(values.getExtents()[1], lanes.width);
  }

  plan::AddSegmentsOp op;
  Dim rows, chunks, vectors;
  Lanes lanes;
};

/// The work on one vector of columns in one chunk.
class ChunkWriter : SegmentShape {
public:
  ChunkWriter(const SegmentShape &shape, ThreadCode &code, Bindings &bindings, Int number)
      : SegmentShape(shape), code(code), bindings(bindings),
        chunk(number / max(code.dim(vectors), 1)),
        column(number % max(code.dim(vectors), 1) * lanes.width), count(code.dim(rows)),
        begin(min(chunk * segmentChunk, count - 1)), end(min(begin + segmentChunk, count)),
        element(graph::elementOf(op.getWrites()[0])),
        zero(code.spread(code.make<arith::ConstantOp>(code.getZeroAttr(element)), lanes.width)) {}

  void addChunk() {
    Int inherited = segmentBefore();
    code.loop(begin, end, 1, zero, [&](Int i, ValueRange earlier) {
      Value sum = add(earlier[0], load(op.getReads()[0], index(op.getReads()[1], i)));
      Int own = segment(i);
      Value goesOn = code.make<arith::AndIOp>(code.less(i + 1, end),
                                              code.equal(segment(min(i + 1, end - 1)), own));
      return code.either(
          goesOn, [&] { return Values{sum}; },
          [&] {
            code.when(
                code.equal(own, inherited), [&] { store(sum, carries(), chunk); },
                [&] { store(sum, sums(), own); });
            return Values{zero};
          });
    });
    Int resultRows = code.dim(plan::viewOf(sums()).getExtents()[0]);
    code.loop(max(begin, segment(count - 1) + 1), min(end, resultRows), 1,
              [&](Int row) { store(zero, sums(), row); });
  }

  void addCarries(Team &team) {
    Int last = segment(end - 1);
    Value startsHere = code.make<arith::AndIOp>(team.active, code.less(segmentBefore(), last));
    // The last chunk that starts within that segment, by bisection.
    Values range = {code(chunk), code(code.select(startsHere, code.dim(chunks), chunk))};
    range = code.repeatWhile(
        range,
        [&](ValueRange bounds) {
          return code.less(code.integer(bounds[0]) + 1, code.integer(bounds[1]));
        },
        [&](ValueRange bounds) {
          Int low = code.integer(bounds[0]);
          Int high = code.integer(bounds[1]);
          // Most segments end in the next chunk or before it.
          Int middle = min((low + high) / 2, low * 2 - chunk + 1);
          Value within = code.equal(segment(middle * segmentChunk), last);
          return Values{code(code.select(within, middle, low)),
                        code(code.select(within, high, middle))};
        });
    Int lastChunk = code.integer(range[0]);
    Values carried = code.loop(
        chunk + 1 + team.member, lastChunk + 1, team.size, zero,
        [&](Int later, ValueRange sum) { return Values{add(sum[0], load(carries(), later))}; });
    Value total = team.reduce(carried[0], [&](Value a, Value b) { return add(a, b); });
    code.when(code.make<arith::AndIOp>(team.leads(), code.less(chunk, lastChunk)),
              [&] { store(add(load(sums(), last), total), sums(), last); });
  }

private:
  Value sums() { return op.getWrites()[0]; }
  /// For each chunk, its share of a segment that started before it.
  Value carries() { return op.getWrites()[1]; }

  Value at(Value memref, ArrayRef<Int> indices) {
    return code.advance(bindings.at(memref), code.dot(indices, plan::viewOf(memref).getStrides()),
                        graph::elementOf(memref));
  }
  Int index(Value memref, Int i) {
    return code.integer(code.load(at(memref, i), code.getI64Type()));
  }
  Int segment(Int i) { return index(op.getReads()[2], i); }
  Int segmentBefore() { return code.select(code.less(0, begin), segment(max(begin - 1, 0)), -1); }
  Value load(Value memref, Int row) { return code.load(at(memref, {row, column}), element, lanes); }
  void store(Value value, Value memref, Int row) {
    code.store(value, at(memref, {row, column}), lanes);
  }
  Value add(Value a, Value b) { return code.make<arith::AddFOp>(a, b); }

  ThreadCode &code;
  Bindings &bindings;
  Int chunk, column, count, begin, end;
  Type element;
  Value zero;
};

} // namespace

Stages segmentStages(plan::AddSegmentsOp op, const DenseSet<Value> &misaligned) {
  SegmentShape shape(op, misaligned);
  Dim pieces = shape.chunks * shape.vectors;
  Stages stages = {forEachThread(pieces, [shape](ThreadCode &code, Bindings &bindings, Int number) {
    ChunkWriter(shape, code, bindings, number).addChunk();
  })};
  constexpr TeamShape teams{8, /*interleaved=*/true};
  if (shape.chunks.upper() > 1)
    stages.push_back(
        {teams.blocksFor(pieces), [=](ThreadCode &code, Bindings &bindings, Int block) {
           Team team(code, teams, block, pieces);
           ChunkWriter(shape, code, bindings, team.number).addCarries(team);
         }});
  return stages;
}

} // namespace gradc::codegen::cuda
