// Matrix products and convolutions: the loop nest around the register tile. Tiling.h has the terms.
#include "codegen/cpu/Routines.h"

#include <gradc/abi.h>
#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace gradc::codegen::cpu {
namespace {

/// The offsets in bytes of what a worker keeps in its scratch memory.
struct ScratchLayout {
  explicit ScratchLayout(const Tiling &tiling) {
    int64_t element = graph::byteWidth(tiling.element);
    auto reserve = [&](int64_t bytes) {
      return std::exchange(size,
                           size + static_cast<int64_t>(llvm::alignTo(bytes, GRADC_ABI_ALIGNMENT)));
    };
    panels = reserve(tiling.blockPanels * tiling.panelElements() * element);
    strip = reserve(tiling.packsA
                        ? tiling.groupRows() / tiling.stripWidth * tiling.stripElements() * element
                        : 0);
    matrixRows = reserve(tiling.inMatrices ? tiling.groupRows() * tiling.rowPitch() * element : 0);
    rowOffsets = reserve(tiling.groupRows() * 8);
    stepOffsets = reserve(tiling.depth * 8);
    wishList = reserve(tiling.fetchesAhead ? wishListWords * 8 : 0);
    sums = reserve(std::max<int64_t>(tiling.blockGroups, 1) * tiling.groupRows() *
                   tiling.blockWidth() * element);
  }

  int64_t size = 0;
  int64_t panels, strip, matrixRows, rowOffsets, stepOffsets, wishList, sums;
};

/// Consecutive points of m, n or k.
struct Range {
  AxesRef loops;
  Int first, count;

  Int end() const { return first + count; }
};

/// What a worker does between two packings of B.
struct Block {
  Point batchPoint;
  Range rows, columns, steps;
};

class ContractionKernel {
public:
  ContractionKernel(KernelEmitter &emitter, const Tiling &tiling, Share &share)
      : loops(emitter.loops), steps(tiling.stepsOf(loops)), passes(emitter.passes), tiling(tiling),
        layout(tiling), share(share), code(share.code),
        routines(emitter, code, tiling, scratch(layout.wishList)), m(countOf(tiling.m)),
        n(countOf(tiling.n)), k(countOf(tiling.k)) {}

  /// Deals out the (batch point, block of rows, panel) triples. Every sum is added up in the same
  /// order however they are dealt, so this may depend on the number of workers.
  void emit() {
    Int tiles = ceilDiv(m, tiling.rows);
    Int panels = ceilDiv(n, tiling.panelWidth());
    Int batches = countOf(tiling.batch);
    Int rowBlocks =
        tiling.blockGroups > 0 ? max(ceilDiv(tiles, tiling.blockGroups * tiling.groupTiles), 1) : 1;
    constexpr int64_t plenty = 8;
    Int pieces = batches * rowBlocks * (tiling.sharesRows ? 1 : panels);
    Value uneven = code.make<arith::AndIOp>(code.less(0, pieces % share.workers),
                                            code.less(pieces, share.workers * plenty));
    rowBlocks = code.select(uneven, ceilDiv(rowBlocks, share.workers) * share.workers, rowBlocks);

    auto [begin, end] = share.rangeOf(batches * rowBlocks * panels);
    auto blockAt = [&](Int unit) {
      Ints indices = delinearize(unit, {batches, rowBlocks, panels});
      Int available = min(panels - indices[2], end - unit);
      Int taken = ceilDiv(available, max(ceilDiv(available, tiling.blockPanels), 1));
      Int firstRow = tiles * indices[1] / rowBlocks * tiling.rows;
      Int endRow = min(tiles * (indices[1] + 1) / rowBlocks * tiling.rows, m);
      Int width = tiling.panelWidth();
      Block block{
          .batchPoint = {Ints(loops.size())},
          .rows = {tiling.m, firstRow, code.select(code.less(unit, end), endRow - firstRow, 0)},
          .columns = rangeOf(tiling.n, indices[2] * width, taken * width, n)};
      for (auto [loop, index] :
           llvm::zip(tiling.batch, delinearize(indices[0], dims(tiling.batch))))
        block.batchPoint.indices[loop] = index;
      return std::pair(block, unit + taken);
    };
    routines.withMatrices([&] {
      code.advanceFrom(begin, end, [&](Int unit) {
        auto [block, nextUnit] = blockAt(unit);
        code.when(code.less(0, block.rows.count),
                  [&] { emitBlocks(block, blockAt(nextUnit).first); });
        return nextUnit;
      });
    });
  }

private:
  Int countOf(AxesRef which) { return code.count(graph::extentsAt(steps, which)); }
  Ints dims(AxesRef which) { return code.dims(graph::extentsAt(steps, which)); }
  Value scratch(int64_t offset) { return code.advanceBytes(share.scratch, offset); }

  static Range rangeOf(AxesRef loops, Int first, Int most, Int end) {
    return {loops, first, max(min(most, end - first), 0)};
  }
  Range either(Value condition, const Range &a, const Range &b) {
    return {a.loops, code.select(condition, a.first, b.first),
            code.select(condition, a.count, b.count)};
  }

  Block either(Value condition, const Block &a, const Block &b) {
    Block block{a.batchPoint, either(condition, a.rows, b.rows),
                either(condition, a.columns, b.columns), either(condition, a.steps, b.steps)};
    for (int64_t loop : tiling.batch)
      block.batchPoint.indices[loop] =
          code.select(condition, a.batchPoint.indices[loop], b.batchPoint.indices[loop]);
    return block;
  }

  static Dim innermostStride(const Access &access, const Range &range) {
    return range.loops.empty() ? 0 : access.strides[range.loops.back()];
  }

  int64_t termsPerPoint(const Range &range) const {
    return range.loops == AxesRef(tiling.k) ? tiling.terms : 1;
  }

  /// Visits each part of a range in which `access` has one stride: where it starts in the range and
  /// in memory, and how many elements it has.
  void forEachStretch(const Access &access, const Range &range,
                      function_ref<void(Int, Int, Int)> body) {
    forEachRun(code, dims(range.loops), range.first, range.end(),
               [&](Int position, ArrayRef<Int> point, Int length) {
                 Ints indices(point);
                 if (int64_t terms = termsPerPoint(range); terms > 1) {
                   indices.back() = indices.back() * terms;
                   length = min(length * terms, code.dim(loops[tiling.k.back()]) - indices.back());
                 }
                 body(position - range.first,
                      code.dot(indices, graph::extentsAt(access.strides, range.loops)), length);
               });
  }

  /// The same for two ranges. The body is given the step and the column that a rectangle starts at.
  void forEachRectangle(const Block &block, const Factor &access, const Range &outer,
                        const Range &columns,
                        function_ref<void(Int, Int, const Rectangle &)> body) {
    Int corner = code.dot(block.batchPoint.indices, access.strides);
    forEachStretch(access, outer, [&](Int step, Int termOffset, Int termCount) {
      forEachStretch(access, columns, [&](Int column, Int columnOffset, Int columnCount) {
        Int offset = corner + termOffset + columnOffset;
        Rectangle rectangle{{},
                            access.encoding,
                            termCount,
                            columnCount,
                            innermostStride(access, outer),
                            innermostStride(access, columns)};
        if (access.quantized())
          rectangle.quantized = dequantizerAt(access, offset);
        rectangle.start = rectangle.quantized ? rectangle.quantized->tables.front()
                                              : code.advance(share.bindings.at(access.memref),
                                                             offset, access.encoding.stored);
        body(step, column, rectangle);
      });
    });
  }

  Dequantizer dequantizerAt(const Access &access, Int offset) {
    plan::DequantizedOp view = access.quantized();
    plan::QuantizationAttr format = view.getQuantization();
    Shape corners = graph::extentsAt(access.strides, tiling.batch);
    corners.push_back(view.getStart()[0]);
    Int first = code.dim(corners.back()) + offset;
    return {format, Dequantizer::grainFor(format, tiling.lanes, corners),
            llvm::map_to_vector(view.getOperands(), [&](Value v) { return share.bindings.at(v); }),
            first / format.getColumns(), first % format.getColumns()};
  }

  void pack(const Block &block, const Factor &access, const Range &columns, const Panels &panels,
            bool transposes) {
    forEachRectangle(block, access, block.steps, columns,
                     [&](Int step, Int column, const Rectangle &source) {
                       Int offset = column / panels.width * panels.elements + step * panels.width;
                       routines.pack(source,
                                     {code.advance(panels.start, offset, tiling.element),
                                      panels.width, panels.elements},
                                     transposes);
                     });
  }

  /// Matrices take whole multiples of `lanes` steps, so zeros must follow the last.
  void clear(Value start, Int offset, Int count, Int stride) {
    Value zeros = code.make<arith::ConstantOp>(
        code.getZeroAttr(VectorType::get(tiling.lanes, tiling.element)));
    code.loop(0, count, 1, [&](Int i) {
      code.store(zeros, code.advance(start, offset + i * stride, tiling.element), {tiling.lanes});
    });
  }
  Int missingSteps(const Block &block) {
    return ceilDiv(block.steps.count, tiling.lanes) * tiling.lanes - block.steps.count;
  }

  Value packMatrixRows(const Block &block, const Range &rows) {
    Value target = scratch(layout.matrixRows);
    int64_t pitch = tiling.rowPitch();
    if (innermostStride(tiling.a, block.steps) == 1) {
      forEachRectangle(
          block, tiling.a, block.steps, rows, [&](Int step, Int row, const Rectangle &source) {
            routines.packRows(source, code.advance(target, row * pitch + step, tiling.element),
                              pitch);
          });
    } else {
      Value strip = scratch(layout.strip);
      pack(block, tiling.a, rows, {strip, tiling.rows, 0}, /*transposes=*/false);
      routines.transposeStrip(strip, block.steps.count, target, pitch);
    }
    clear(target, block.steps.count, rows.count * min(missingSteps(block), 1), pitch);
    return target;
  }

  void listOffsetsOfA(const Range &range, Value table) {
    int64_t terms = termsPerPoint(range);
    forEachStretch(tiling.a, range, [&](Int first, Int offset, Int length) {
      code.loop(0, length / terms, 1, [&](Int i) {
        code.store(code(offset + i * code.dim(innermostStride(tiling.a, range) * terms)),
                   code.word(table, first + i));
      });
    });
  }

  /// Only an A that is read in place along one loop may end in half a step.
  Int termsOf(const Range &range) {
    Int all = range.count * tiling.terms;
    if (tiling.terms == 1 || tiling.packsA || tiling.listsSteps)
      return all;
    return max(min(all, code.dim(loops[tiling.k.back()]) - range.first * tiling.terms), 0);
  }

  /// Goes through k. What the worker does `afterwards` may be empty.
  void emitBlocks(Block block, Block afterwards) {
    Int count = tiling.blockGroups > 0 ? max(ceilDiv(k, tiling.depth), 1) : 1;
    Int depth = min(ceilDiv(k, count * tiling.lanes) * tiling.lanes, tiling.depth);
    afterwards.steps = rangeOf(tiling.k, 0, depth, k);
    code.loop(0, count, 1, [&](Int i) {
      block.steps = rangeOf(tiling.k, i * depth, depth, k);
      isLater = code.less(0, i);
      isLast = code.equal(i, count - 1);
      Block deeper = block;
      deeper.steps = rangeOf(tiling.k, block.steps.end(), depth, k);
      next = either(isLast, afterwards, deeper);
      pack(block, tiling.b, block.columns,
           {scratch(layout.panels), tiling.panelWidth(), tiling.panelElements()},
           tiling.transposesB);
      if (tiling.inMatrices)
        code.loop(0, ceilDiv(block.columns.count, tiling.panelWidth()), 1, [&](Int panel) {
          clear(scratch(layout.panels),
                panel * tiling.panelElements() + block.steps.count * tiling.panelWidth(),
                missingSteps(block) * tiling.vectors, tiling.lanes);
        });
      if (tiling.listsSteps)
        listOffsetsOfA(block.steps, scratch(layout.stepOffsets));
      code.loop(block.rows.first, block.rows.end(), tiling.groupRows(),
                [&](Int row) { emitGroup(block, groupAt(block, row)); });
    });
  }

  Range groupAt(const Block &block, Int row) const {
    return rangeOf(tiling.m, row, tiling.groupRows(), block.rows.end());
  }

  Value sumsOf(const Block &block, const Range &rows) {
    Int before = tiling.blockGroups > 0 ? rows.first - block.rows.first : 0;
    return code.advance(scratch(layout.sums), before * tiling.blockWidth(), tiling.element);
  }

  void emitGroup(const Block &block, const Range &rows) {
    Int tiles = ceilDiv(rows.count, tiling.rows);
    Value offsets = scratch(layout.rowOffsets);
    Value a = scratch(layout.strip);
    if (tiling.inMatrices) {
      a = packMatrixRows(block, rows);
    } else if (tiling.packsA) {
      pack(block, tiling.a, rows, {a, tiling.stripWidth, tiling.stripElements()},
           /*transposes=*/false);
    } else {
      a = code.advance(addressAt(code, tiling.a, block.batchPoint, share.bindings),
                       tiling.listsSteps ? 0 : block.steps.first * tiling.terms,
                       graph::elementOf(tiling.a.memref));
      listOffsetsOfA(rows, offsets);
      // Rows past the end repeat the first, and are never stored.
      code.loop(rows.count, tiles * tiling.rows, 1, [&](Int row) {
        code.store(code.load(offsets, code.getI64Type()), code.word(offsets, row));
      });
    }
    if (tiling.fetchesAhead)
      listWishes(block, rows);
    routines.multiply({.a = a,
                       .rowOffsets = offsets,
                       .stepOffsets = scratch(layout.stepOffsets),
                       .b = scratch(layout.panels),
                       .sums = sumsOf(block, rows),
                       .tiles = tiles,
                       .panels = ceilDiv(block.columns.count, tiling.panelWidth()),
                       .terms = termsOf(block.steps),
                       .adds = isLater});
    code.when(isLast, [&] { emitEpilogue(block, rows); });
  }

  void wish(const Block &block, const Access &access, const Range &outer, const Range &inner) {
    auto fillsLines = [&](const Range &range) {
      return innermostStride(access, range) == 1 &&
             loops[range.loops.back()].upper() *
                     graph::byteWidth(graph::elementOf(access.memref)) >=
                 GRADC_ABI_ALIGNMENT;
    };
    if ((fillsLines(outer) || fillsLines(inner)) && isWorthFetching(access, loops))
      forEachRectangle(block, {access, {graph::elementOf(access.memref)}}, outer, inner,
                       [&](Int, Int, const Rectangle &source) { routines.wish(source); });
  }

  /// This group's epilogue, the next group's rows, and a fair share of the next block of B.
  void listWishes(const Block &block, const Range &rows) {
    routines.clearWishes();
    code.when(isLast, [&] {
      SmallPtrSet<Value, 4> seen;
      for (const KernelPass &pass : passes.drop_front())
        for (const Access &access : pass.accesses)
          if (!access.isLocal() && seen.insert(access.memref).second)
            wish(block, access, rows, block.columns);
    });

    Block rest = block;
    rest.rows = {tiling.m, rows.end(), block.rows.end() - rows.end()};
    Block ofA = either(code.less(0, rest.rows.count), rest, next);
    wish(ofA, tiling.a, ofA.steps, groupAt(ofA, ofA.rows.first));

    auto part = [&](const Range &whole) {
      Int first = whole.count * (rows.first - block.rows.first) / block.rows.count;
      Int end = whole.count * (rows.end() - block.rows.first) / block.rows.count;
      return Range{whole.loops, whole.first + first, end - first};
    };
    wish(next, tiling.b, tiling.transposesB ? next.steps : part(next.steps),
         tiling.transposesB ? part(next.columns) : next.columns);
  }

  void emitEpilogue(const Block &block, const Range &rows) {
    VectorLoop columns(tiling.n, loops[tiling.n], tiling.epilogueWidth);
    Value sums = sumsOf(block, rows);
    forEachPoint(code, dims(tiling.m), rows.first, rows.end(), [&](Int row, ArrayRef<Int> indices) {
      Point point = block.batchPoint;
      for (auto [loop, index] : llvm::zip(tiling.m, indices))
        point.indices[loop] = index;
      Int start = (row - rows.first) * tiling.blockWidth() - block.columns.first;
      columns.run(code, point, block.columns.first, block.columns.end(), {},
                  [&](const Point &at, ValueRange) {
                    share.bindings[passes.front().accumulators().front()] =
                        code.load(code.advance(sums, start + at.indices[tiling.n], tiling.element),
                                  tiling.element, {at.lanes.width});
                    for (const KernelPass &pass : passes.drop_front())
                      emitPass(code, pass, at, share.bindings);
                    return Values();
                  });
    });
  }

  ShapeRef loops;
  Shape steps;
  ArrayRef<KernelPass> passes;
  const Tiling &tiling;
  ScratchLayout layout;
  Share &share;
  Code &code;
  Routines routines;
  Int m, n, k;
  /// Of the block that is being written: its place along k, and the block after it.
  Value isLater, isLast;
  Block next;
};

std::optional<Tiling> tilingOf(plan::KernelOp kernel, const Target &target) {
  return Tiling::choose(loopsOf(kernel), std::ssize(kernel.getParallel()), passesOf(kernel),
                        target);
}

} // namespace

int64_t contractionScratchBytes(plan::KernelOp kernel, const Target &target) {
  std::optional<Tiling> tiling = tilingOf(kernel, target);
  return tiling ? ScratchLayout(*tiling).size : 0;
}

void emitContractionKernel(KernelEmitter &emitter) {
  std::optional<Tiling> tiling = tilingOf(emitter.kernel, emitter.target);
  if (!tiling)
    return emitLoopKernel(emitter);
  emitter.addTask(emitter.loops, 1.0 / static_cast<double>(tiling->lanes),
                  ScratchLayout(*tiling).size,
                  [&](Share &share) { ContractionKernel(emitter, *tiling, share).emit(); });
}

} // namespace gradc::codegen::cpu
