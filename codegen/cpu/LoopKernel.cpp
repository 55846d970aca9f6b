// Elementwise, reduction, row and sequential kernels: one loop runs in vectors, and workers share
// the parallel loops.
#include "codegen/PartialResults.h"
#include "codegen/cpu/LoopSchedule.h"

#include <gradc/abi.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>

using namespace mlir;

namespace gradc::codegen::cpu {
namespace {

/// Workers share a long elementwise loop in pieces of this many elements.
constexpr int64_t pieceLength = 1024;
constexpr int64_t fetchAheadBytes = 2048;
/// A sum of columns takes about this many elements at a time, in whole rows.
constexpr int64_t bandElements = 1024;
constexpr int64_t fewestBandRows = 8;

class LoopKernel {
public:
  explicit LoopKernel(KernelEmitter &emitter)
      : emitter(emitter), schedule(emitter), vectors(schedule.vectors), loops(emitter.loops),
        parallel(schedule.parallel), chunks(schedule.chunks) {}

  void emit() {
    ArrayRef<KernelPass> passes = emitter.passes;
    if (chunks == 1)
      return emitter.addTask(loops, schedule.cyclesPerPoint(passes), 0, [&](Share &share) {
        forEachRow(share, 1, [&](Int, const Point &row) { emitPasses(share, passes, row, 0); });
        if (!schedule.streamed.empty())
          share.code.fence();
      });

    emitter.addTask(loops, schedule.cyclesPerPoint(passes.front()), 0, [&](Share &share) {
      if (schedule.acrossRows())
        return sumColumns(share);
      forEachRow(share, chunks, [&](Int chunk, const Point &row) {
        emitPasses(share, passes.front(), row, chunk);
        for (auto [i, sum] : llvm::enumerate(passes.front().accumulators()))
          share.code.store(share.bindings.at(sum), partialAt(share, row, chunk, i), row.lanes);
      });
    });
    emitter.addTask(ShapeRef(loops).take_front(parallel), static_cast<double>(chunks) / 4, 0,
                    [&](Share &share) {
                      forEachRow(share, 1, [&](Int, const Point &row) {
                        combineChunks(share, row);
                        emitPasses(share, passes.drop_front(), row, 0);
                      });
                    });
  }

private:
  /// Whether this call's results are large, and each vector of them from `start` on is aligned.
  Value canStream(Share &share, const Point &start) const {
    Code &code = share.code;
    Int misaligned = 0;
    for (const Access *access : schedule.streamed) {
      Value address = addressAt(code, *access, start, share.bindings);
      Int number = code.integer(code.make<LLVM::PtrToIntOp>(Type(code.getI64Type()), address));
      misaligned = misaligned + number % (vectors.width * 4);
    }
    return code.make<arith::AndIOp>(code.equal(misaligned, 0),
                                    code.less(streamedBytes - 1, code.count(loops) * 4));
  }

  void fetch(Share &share, const Point &point, int64_t aheadBytes) const {
    for (const Access *access : schedule.fetched) {
      Value address = addressAt(share.code, *access, point, share.bindings);
      int64_t bytes = vectors.width * graph::byteWidth(graph::elementOf(access->memref));
      for (int64_t offset = 0; offset < bytes; offset += GRADC_ABI_ALIGNMENT)
        share.code.prefetch(share.code.advanceBytes(address, aheadBytes + offset));
    }
  }

  /// Visits this worker's chunks and points of the `outer` loops, and pieces of the vector loop if
  /// that is parallel. A piece starts at the point and comes with its end.
  void forEachPiece(Share &share, int64_t chunkCount, AxesRef outer, int64_t piece,
                    function_ref<void(Int, Point, Int)> body) const {
    Code &code = share.code;
    Ints extents = code.dims(graph::extentsAt(loops, outer));
    if (chunkCount > 1)
      extents.insert(extents.begin(), chunkCount);
    Int length = code.count(vectors.extent);
    bool inPieces = schedule.acrossRows() && vectors.extent.upper() > piece;
    if (inPieces)
      extents.push_back(ceilDiv(length, piece));

    share.forEach(extents, [&](ArrayRef<Int> indices) {
      Int chunk = chunkCount > 1 ? indices.consume_front() : 0;
      Point row{Ints(loops.size())};
      for (auto [loop, index] : llvm::zip(outer, indices))
        row.indices[loop] = index;
      if (!inPieces)
        return body(chunk, row, length);
      row.indices[vectors.loop] = indices.back() * piece;
      body(chunk, row, min(row.indices[vectors.loop] + piece, length));
    });
  }

  void forEachVector(Code &code, const Point &start, Int end,
                     function_ref<void(const Point &)> body) const {
    vectors.run(code, start, start.indices[vectors.loop], end, {},
                [&](const Point &point, ValueRange) {
                  body(point);
                  return Values();
                });
  }

  /// Visits this worker's parallel points, in vectors if the vector loop is among them.
  void forEachRow(Share &share, int64_t chunkCount,
                  function_ref<void(Int, const Point &)> body) const {
    Code &code = share.code;
    bool longRows = schedule.reduces() && !schedule.unrolls;
    auto visit = [&](Int chunk, Point row, Int end) {
      if (!schedule.acrossRows())
        return body(chunk, row);
      if (longRows) {
        Int begin = row.indices[vectors.loop];
        row.vectorLoop = vectors.loop;
        row.lanes =
            vectors.isRagged() ? code.firstLanes(vectors.width, end - begin) : Lanes{vectors.width};
        return code.when(code.less(begin, end), [&] { body(chunk, row); });
      }
      auto run = [&](ArrayRef<const Access *> streamed) {
        row.streamed = streamed;
        forEachVector(code, row, end, [&](const Point &point) {
          fetch(share, point, fetchAheadBytes);
          body(chunk, point);
        });
      };
      if (schedule.streamed.empty())
        return run({});
      code.when(canStream(share, row), [&] { run(schedule.streamed); }, [&] { run({}); });
    };
    forEachPiece(share, chunkCount, graph::otherAxes(vectors.loop, parallel),
                 longRows ? vectors.width : pieceLength, visit);
  }

  /// The part of a reduced loop that belongs to a chunk.
  std::pair<Int, Int> boundsOf(Code &code, int64_t loop, Int chunk) const {
    Int end = code.count(loops[loop]);
    if (loop != parallel || chunks == 1)
      return {0, end};
    int64_t unit = loop == vectors.loop ? vectors.width : 1;
    Int length = ceilDiv(end, chunks * unit) * unit;
    Int begin = chunk * length;
    return {begin, max(min(begin + length, end), begin)};
  }

  /// Runs `pass` over the reduced loops in `order`.
  Values reduce(Share &share, const KernelPass &pass, Point point, AxesRef order, Int chunk,
                Values sums) const {
    Code &code = share.code;
    if (order.empty())
      return accumulate(code, pass, point, share.bindings, sums);
    int64_t loop = order.front();
    auto [begin, end] = boundsOf(code, loop, chunk);
    if (loop == vectors.loop)
      return vectors.run(code, point, begin, end, sums, [&](const Point &inner, ValueRange values) {
        return reduce(share, pass, inner, order.drop_front(), chunk, values);
      });
    auto step = [&](Int i, ValueRange values) {
      point.indices[loop] = i;
      return reduce(share, pass, point, order.drop_front(), chunk, values);
    };
    if (!schedule.unrolls)
      return code.loop(begin, end, 1, sums, step);
    for (int64_t i = 0; i < loops[loop].constant(); ++i)
      sums = step(i, sums);
    return sums;
  }

  void emitPasses(Share &share, ArrayRef<KernelPass> passes, const Point &row, Int chunk) const {
    Axes order = llvm::to_vector<6>(llvm::seq(parallel, std::ssize(loops)));
    llvm::stable_sort(order,
                      [&](int64_t a, int64_t b) { return a != vectors.loop && b == vectors.loop; });
    for (const KernelPass &pass : passes) {
      if (pass.perRow) {
        emitPass(share.code, pass, row, share.bindings);
        continue;
      }
      Values sums =
          reduce(share, pass, row, order, chunk, initialValues(share.code, pass, vectors.width));
      for (auto [local, sum] : llvm::zip_equal(pass.accumulators(), sums))
        share.bindings[local] =
            vectors.loop >= parallel ? combineLanes(share.code, pass, local, sum) : sum;
    }
  }

  /// `point` at each combination of the jammed loops.
  SmallVector<Point, 1> jam(const Point &point) const {
    SmallVector<Point, 1> points = {point};
    for (int64_t loop : schedule.jammed)
      for (Point outer : std::exchange(points, {}))
        for (int64_t i = 0; i < loops[loop].constant(); ++i) {
          outer.indices[loop] = i;
          points.push_back(outer);
        }
    return points;
  }

  /// Visits a chunk's bands: the reduced loops, with the last in steps of `rows`.
  void forEachBand(Code &code, Point point, int64_t loop, Int chunk, int64_t rows,
                   function_ref<void(const Point &, Int)> body) const {
    bool last = loop + 1 == std::ssize(loops);
    auto [begin, end] = boundsOf(code, loop, chunk);
    code.loop(begin, end, last ? rows : 1, [&](Int i) {
      point.indices[loop] = i;
      last ? body(point, min(i + rows, end))
           : forEachBand(code, point, loop + 1, chunk, rows, body);
    });
  }

  /// Reduces chunks of rows in the order of memory. Between bands, the sums wait where the chunk's
  /// results belong.
  void sumColumns(Share &share) const {
    Code &code = share.code;
    const KernelPass &pass = emitter.passes.front();
    SmallVector<plan::LocalOp> locals = pass.accumulators();
    int64_t columns = std::min(vectors.extent.upper(), pieceLength);
    int64_t rows =
        std::max(bandElements / columns, fewestBandRows) * (schedule.jammed.empty() ? 1 : 4);
    int64_t aheadBytes =
        schedule.jammed.empty() ? rows * vectors.extent.upper() * 4 : fetchAheadBytes;

    auto addBand = [&](Int chunk, const Point &first, Int end) {
      Values places;
      Values sums;
      for (const Point &point : jam(first))
        for (auto [i, local] : llvm::enumerate(locals)) {
          places.push_back(partialAt(share, point, chunk, i));
          sums.push_back(code.load(places.back(), graph::elementOf(local.getType()), first.lanes));
        }
      sums = code.loop(first.indices.back(), end, 1, sums, [&](Int i, ValueRange rest) {
        Point row = first;
        row.indices.back() = i;
        SmallVector<Point, 1> points = jam(row);
        fetch(share, points.back(), aheadBytes);
        Values next;
        for (const Point &point : points)
          next.append(accumulate(code, pass, point, share.bindings,
                                 rest.slice(next.size(), locals.size())));
        return next;
      });
      for (auto [sum, place] : llvm::zip_equal(sums, places))
        code.store(sum, place, first.lanes);
    };

    Axes inner = schedule.jammed;
    inner.push_back(vectors.loop);
    forEachPiece(
        share, chunks, graph::otherAxes(inner, parallel), pieceLength,
        [&](Int chunk, const Point &start, Int end) {
          forEachVector(code, start, end, [&](const Point &first) {
            for (const Point &point : jam(first))
              for (auto [i, value] : llvm::enumerate(initialValues(code, pass, vectors.width)))
                code.store(value, partialAt(share, point, chunk, i), first.lanes);
          });
          forEachBand(code, start, parallel, chunk, rows, [&](const Point &band, Int endRow) {
            forEachVector(code, band, end,
                          [&](const Point &first) { addBand(chunk, first, endRow); });
          });
        });
  }

  /// Where a chunk keeps its partial result for one accumulator at `row`.
  Value partialAt(Share &share, const Point &row, Int chunk, size_t accumulator) const {
    Code &code = share.code;
    ShapeRef rows = ShapeRef(loops).take_front(parallel);
    Axes order = graph::otherAxes(vectors.loop, parallel);
    if (row.vectorLoop >= 0)
      order.push_back(vectors.loop);
    return codegen::partialAt(
        code, emitter.passes.front(), share.bindings, code.dim(product(rows)),
        code.dot(ArrayRef(row.indices).take_front(parallel), plan::denseStrides(rows, order)),
        chunk, accumulator);
  }

  void combineChunks(Share &share, const Point &row) const {
    Code &code = share.code;
    const KernelPass &pass = emitter.passes.front();
    SmallVector<plan::LocalOp> locals = pass.accumulators();
    Values totals = code.loop(
        0, chunks, 1, initialValues(code, pass, row.lanes.width), [&](Int chunk, ValueRange sums) {
          Values next;
          for (auto [i, local] : llvm::enumerate(locals)) {
            Value part = code.load(partialAt(share, row, chunk, i),
                                   graph::elementOf(local.getType()), row.lanes);
            next.push_back(combine(code, pass, local, sums[i], part));
          }
          return next;
        });
    for (auto [local, total] : llvm::zip_equal(locals, totals))
      share.bindings[local] = total;
  }

  KernelEmitter &emitter;
  LoopSchedule schedule;
  const VectorLoop &vectors;
  const Shape &loops;
  int64_t parallel;
  int64_t chunks;
};

} // namespace

void emitLoopKernel(KernelEmitter &emitter) { LoopKernel(emitter).emit(); }

} // namespace gradc::codegen::cpu
