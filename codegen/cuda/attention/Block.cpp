#include "codegen/cuda/attention/Block.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>

#include <cmath>

using namespace mlir;
using gradc::plan::BlockState;

namespace gradc::codegen::cuda {
namespace {

constexpr int64_t copyBytes = 16;

Values resultsOf(Code &code, const KernelPass &pass, const Ints &indices, Bindings &bindings) {
  emitPass(code, pass, {indices}, bindings);
  return llvm::map_to_vector(linalg::GenericOp(pass.op).getOutputs(),
                             [&](Value local) { return bindings.at(local); });
}

int64_t codeOf(BlockState state) { return static_cast<int64_t>(state); }

} // namespace

Value Reals::operator()(double number) const {
  return code.make<arith::ConstantOp>(TypedAttr(code.getF32FloatAttr(static_cast<float>(number))));
}
Value Reals::add(Value a, Value b) const { return code.make<arith::AddFOp>(a, b); }
Value Reals::subtract(Value a, Value b) const { return code.make<arith::SubFOp>(a, b); }
Value Reals::times(Value a, Value b) const { return code.make<arith::MulFOp>(a, b); }
Value Reals::multiplyAdd(Value a, Value b, Value c) const {
  return code.make<math::FmaOp>(a, b, c);
}
Value Reals::larger(Value a, Value b) const { return code.make<arith::MaxNumFOp>(a, b); }
Value Reals::powerOfTwo(Value exponent) const {
  return code.intrinsic("ex2.approx.ftz", exponent, exponent.getType())[0];
}
Value Reals::less(Value a, Value b) const {
  return code.make<arith::CmpFOp>(arith::CmpFPredicate::OLT, a, b);
}
Value Reals::select(Value condition, Value a, Value b) const {
  return code.make<arith::SelectOp>(condition, a, b);
}

MaskValues::MaskValues(Code &code, const KernelPass &pass, const Ints &indices,
                       Bindings &bindings) {
  Values results = resultsOf(code, pass, indices, bindings);
  std::tie(bias, allowed, fill) = std::tie(results[0], results[1], results[2]);
}

AttentionBlock::AttentionBlock(const AttentionTiling &tiling, ThreadCode &code, Bindings &bindings,
                               Int block)
    : tiling(tiling), op(tiling.op), code(code), real{code},
      products(code, tiling.element, tiling.warpRows), scale(op.getScale().convertToDouble()),
      fusesScale(tiling.element.isBF16() && scale > 0), bindings(bindings),
      shared(code.dynamicSharedMemory()) {
  Ints extents = code.dims(tiling.grid());
  Ints place = delinearize(block, extents);
  std::tie(sample, head, columnPart) = std::tie(place[0], place[1], place[3]);
  // Under a causal mask the last queries have the most work, so they start first.
  blockFirst = (ofKeys() ? place[2] : extents[2] - 1 - place[2]) * tiling.ownRows();
  warpFirst = blockFirst + code.thread() / warpThreads * tiling.warpRows;
  stepsPerHead = code.dim(ceilDiv(max(tiling.streamedLength, 0), tiling.stepRows));
  stepCount = ofKeys() ? stepsPerHead * code.dim(tiling.group) : stepsPerHead;
}

Value AttentionBlock::at(Value memref, ArrayRef<Int> indices) const {
  return code.advance(bindings.at(memref), code.dot(indices, plan::viewOf(memref).getStrides()),
                      graph::elementOf(memref));
}

Int AttentionBlock::ownIndex(int64_t row) const {
  return min(warpFirst + products.rowOf(row), code.dim(tiling.ownLength - 1));
}

Value AttentionBlock::ownAt(Value memref, int64_t row, Int column) const {
  return at(memref, {sample, head, ownIndex(row), column});
}

Value AttentionBlock::isOwn(int64_t row) const {
  return code.less(warpFirst + products.rowOf(row), code.dim(tiling.ownLength));
}

Value AttentionBlock::isStreamed(const Step &step, int64_t column) const {
  return exactDiv(tiling.streamedLength, tiling.stepRows)
             ? code.less(0, 1)
             : code.less(step.first + products.columnOf(column), code.dim(tiling.streamedLength));
}

Ints AttentionBlock::scoreAt(const Step &step, int64_t row, int64_t column) const {
  Int streamed = step.first + products.columnOf(column);
  if (!exactDiv(tiling.streamedLength, tiling.stepRows))
    streamed = min(streamed, code.dim(tiling.streamedLength - 1));
  Ints indices = {sample, step.queryHead, ownIndex(row), streamed};
  if (ofKeys())
    std::swap(indices[2], indices[3]);
  return indices;
}

std::pair<Value, Value> AttentionBlock::masked(const Step &step, int64_t row, int64_t column,
                                               Value product) {
  MaskValues mask(code, tiling.passes[0], scoreAt(step, row, column), bindings);
  Value score =
      real.select(mask.allowed, real.multiplyAdd(product, real(scale), mask.bias), mask.fill);
  return {real.select(isStreamed(step, column), score, real(-HUGE_VAL)), mask.allowed};
}

Value AttentionBlock::keep(const Step &step, int64_t row, int64_t column) {
  return resultsOf(code, tiling.passes[1], scoreAt(step, row, column), bindings)[0];
}

Values AttentionBlock::withMask(const Step &step, function_ref<Values(bool)> write) {
  return step.plain ? code.either(
                          step.plain, [&] { return write(false); }, [&] { return write(true); })
                    : write(false);
}

/// The gradient of the bias has to be written where it is zero too.
bool AttentionBlock::skips() const {
  return tiling.blocks && plan::AttentionPartOp(op).getWrites().size() < 3;
}

AttentionBlock::Step AttentionBlock::stepAt(Int number, Int buffer) const {
  Step step{head, number * tiling.stepRows};
  if (ofKeys() && tiling.group != 1) {
    Ints place = delinearize(number, {0, max(stepsPerHead, 1)}, /*fitIn32Bits=*/true);
    step = {head * code.dim(tiling.group) + place[0], place[1] * tiling.stepRows};
  }
  Value next = code.advanceBytes(shared, buffer * tiling.stepBytes() + tiling.ownBytes());
  for (Value tensor : tiling.streamed) {
    step.rows.push_back(
        {next, widthOf(tensor), SharedRows::pitchOf(widthOf(tensor), tiling.element)});
    next = code.advanceBytes(next, tiling.stepRows * step.rows.back().pitch);
  }
  step.rowTerms = next;
  return step;
}

Int AttentionBlock::stateOf(const Step &step, Int ownRow) const {
  Ints indices = {sample, step.queryHead,
                  min(ownRow, code.dim(tiling.ownLength - 1)) / plan::maskBlock,
                  step.first / plan::maskBlock};
  if (ofKeys())
    std::swap(indices[2], indices[3]);
  Value state = code.load(at(tiling.blocks, indices), code.getI8Type());
  return code.integer(code.make<arith::ExtUIOp>(Type(code.getI64Type()), state));
}

Int AttentionBlock::nextVisible(Int number) const {
  if (!skips())
    return number;
  auto isHidden = [&](ValueRange carried) {
    Int candidate = code.integer(carried[0]);
    Value inRange = code.less(candidate, stepCount);
    return code.changeWhen(inRange, inRange, [&] {
      static_assert(BlockState::Hidden == BlockState{});
      Int states;
      for (int64_t row = 0; row < tiling.ownRows(); row += plan::maskBlock)
        states = states + stateOf(stepAt(candidate, 0), blockFirst + row);
      return Values{code.equal(states, 0)};
    })[0];
  };
  return code.integer(code.repeatWhile(code(number), isHidden, [&](ValueRange carried) {
    return Values{code(code.integer(carried[0]) + 1)};
  })[0]);
}

/// Rows past the end repeat the last. They get a weight of zero, or are not stored.
void AttentionBlock::copyRows(Value to, int64_t pitch, Value memref, Int ofHead, Int first,
                              int64_t count) const {
  int64_t elements = copyBytes / graph::byteWidth(graph::elementOf(memref));
  int64_t perRow = widthOf(memref) / elements;
  Dim length = plan::viewOf(memref).getExtents()[2];
  for (int64_t done = 0; done < count * perRow; done += tiling.threads()) {
    bool inWholeRows = tiling.threads() % perRow == 0;
    Int piece = code.thread() + (inWholeRows ? 0 : done);
    Int row = piece / perRow + (inWholeRows ? done / perRow : 0);
    code.when(code.less(row, count), [&] {
      Int source = exactDiv(length, count) ? first + row : min(first + row, code.dim(length - 1));
      code.copyToShared(code.advanceBytes(to, row * pitch + piece % perRow * copyBytes),
                        at(memref, {sample, ofHead, source, piece % perRow * elements}));
    });
  }
}

void AttentionBlock::startCopies(Int number, Int buffer) const {
  code.when(code.less(number, stepCount), [&] {
    Step step = stepAt(number, buffer);
    Int ofHead = ofKeys() ? step.queryHead : head / max(code.dim(tiling.group), 1);
    for (auto [rows, tensor] : llvm::zip_equal(step.rows, tiling.streamed))
      copyRows(rows.start, rows.pitch, tensor, ofHead, step.first, tiling.stepRows);
    if (ofKeys())
      copyRows(step.rowTerms, 4 * rowTermCount, op->getOperand(4), ofHead, step.first,
               tiling.stepRows);
  });
}

Values AttentionBlock::stream(ValueRange initial,
                              function_ref<Values(const Step &, ValueRange)> visit) {
  Value next = shared;
  for (Value tensor : tiling.own) {
    int64_t pitch = SharedRows::pitchOf(widthOf(tensor), tiling.element);
    copyRows(next, pitch, tensor, head, blockFirst, tiling.ownRows());
    own.push_back({code.advanceBytes(next, code.thread() / warpThreads * (tiling.warpRows * pitch)),
                   widthOf(tensor), pitch});
    next = code.advanceBytes(next, tiling.ownRows() * pitch);
  }
  Int first = nextVisible(0);
  startCopies(first, 0);
  code.awaitCopies();
  code.barrier();
  if (tiling.holds)
    for (SharedRows &rows : own)
      products.hold(rows);

  // While one buffer is read, the next step arrives in the other.
  auto body = [&](ValueRange carried) {
    Int buffer = code.integer(carried[1]);
    Int following = nextVisible(code.integer(carried[0]) + 1);
    startCopies(following, 1 - buffer);
    Step step = stepAt(code.integer(carried[0]), buffer);
    Int state = tiling.blocks ? stateOf(step, warpFirst) : codeOf(BlockState::Plain);
    if (tiling.blocks || !exactDiv(tiling.streamedLength, tiling.stepRows))
      step.plain = code.make<arith::AndIOp>(
          code.equal(state, codeOf(BlockState::Plain)),
          code.less(step.first, code.dim(tiling.streamedLength - tiling.stepRows + 1)));
    Value works = code.less(skips() ? codeOf(BlockState::Hidden) : -1, state);
    if (!exactDiv(tiling.ownLength, tiling.ownRows()))
      works = code.make<arith::AndIOp>(works, code.less(warpFirst, code.dim(tiling.ownLength)));
    Values after = {code(following), code(1 - buffer)};
    after.append(code.changeWhen(works, carried.drop_front(2),
                                 [&] { return visit(step, carried.drop_front(2)); }));
    code.awaitCopies();
    code.barrier();
    return after;
  };
  Values start = {code(first), code(0)};
  llvm::append_range(start, initial);
  Values end = code.repeatWhile(
      start, [&](ValueRange carried) { return code.less(code.integer(carried[0]), stepCount); },
      body);
  return Values(ArrayRef(end).drop_front(2));
}

int64_t AttentionBlock::columnsOf(Value memref) const {
  return llvm::divideCeilSigned(widthOf(memref) / tileRows, tiling.columnParts) * tileRows;
}

Fragment AttentionBlock::zerosFor(Value memref) const { return products.zeros(columnsOf(memref)); }

/// The last parts may overlap those before, and then store only what is theirs.
Int AttentionBlock::firstColumnOf(Value memref) const {
  return min(columnPart * columnsOf(memref), widthOf(memref) - columnsOf(memref));
}

void AttentionBlock::store(const Fragment &values, Value memref) {
  for (int64_t row = 0; row < values.rows; ++row) {
    code.when(isOwn(row), [&] {
      for (int64_t column = 0; column < values.columns; column += 2) {
        Int place = firstColumnOf(memref) + products.columnOf(column);
        Value pair = code.pack({values.at(row, column), values.at(row, column + 1)});
        if (tiling.element.isBF16())
          pair = code.make<arith::TruncFOp>(Type(VectorType::get(2, tiling.element)), pair);
        code.when(code.less(columnPart * columnsOf(memref) - 1, place), [&] {
          code.store(pair, ownAt(memref, row, place), {.width = 2, .aligned = true});
        });
      }
    });
  }
}

void AttentionBlock::storeForRow(ValueRange values, Value memref, int64_t row) {
  code.when(code.make<arith::AndIOp>(
                isOwn(row),
                code.make<arith::AndIOp>(hasFirstColumns(), code.equal(products.columnOf(0), 0))),
            [&] {
              code.store(code.pack(values), ownAt(memref, row, 0),
                         {.width = std::ssize(values), .aligned = true});
            });
}

} // namespace gradc::codegen::cuda
