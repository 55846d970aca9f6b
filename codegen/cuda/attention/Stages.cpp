// Attention's launches as stages, and the one that sorts the squares of a mask by their state.
#include "codegen/cuda/Mapping.h"
#include "codegen/cuda/Team.h"
#include "codegen/cuda/attention/Launches.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;
using gradc::plan::BlockState;
using gradc::plan::maskBlock;

namespace gradc::codegen::cuda {
namespace {

/// A block takes one row of squares, and each of its warps one square at a time.
class BlockStates {
public:
  BlockStates(plan::AttentionPartOp op, ThreadCode &code, Bindings &bindings, Int block)
      : code(code), bindings(bindings), kernel(op->getParentOfType<plan::KernelOp>()),
        mask(passesOf(kernel).front()), table(op.getWrites()[0]), block(block),
        place(delinearize(block, code.dims(plan::viewOf(table).getExtents().drop_back()))),
        queries(min(code.dim(kernel.getParallel()[2]) - place[2] * maskBlock, maskBlock)) {}

  void write() {
    Team warp(code, {warpThreads}, 0, blockThreads);
    Team all(code, {blockThreads}, 0, 1);
    Int squares = code.dim(plan::viewOf(table).getExtents().back());
    constexpr int64_t warps = blockThreads / warpThreads;
    auto either = [&](Value a, Value b) { return code.make<arith::OrIOp>(a, b); };
    Values seeing =
        code.loop(warp.number, squares, warps, code(0), [&](Int square, ValueRange before) {
          Values found = look(square, warp.member);
          Int sees = code.integer(warp.reduce(found[0], either));
          Int state = code.select(warp.reduce(found[1], either), number(BlockState::Mixed),
                                  number(BlockState::Plain));
          code.when(warp.leads(), [&] {
            store(square, code.select(code.equal(sees, 0), number(BlockState::Hidden), state));
          });
          return Values{either(before[0], found[0])};
        });

    // A query that sees no key may weigh them all alike.
    Value everyQuery = code.make<arith::ShRUIOp>(code(-1), code(maskBlock - queries));
    Value allSee = code.equal(code.integer(all.broadcast(all.reduce(seeing[0], either))),
                              code.integer(everyQuery));
    code.loop(warp.number, code.select(allSee, 0, code.select(warp.leads(), squares, 0)), warps,
              [&](Int square) { store(square, number(BlockState::Mixed)); });
  }

private:
  static int64_t number(BlockState state) { return static_cast<int64_t>(state); }

  /// For a lane's keys of a square: a bit for each query that sees one, and whether a score
  /// changes.
  Values look(Int square, Int lane) {
    Reals real{code};
    return code.loop(
        0, queries, 1, Values{code(0), code.less(0, 0)}, [&](Int query, ValueRange before) {
          Values found = before;
          for (int64_t first = 0; first < maskBlock; first += warpThreads) {
            Int key = min(square * maskBlock + lane + first, code.dim(kernel.getParallel()[3] - 1));
            MaskValues values(code, mask, {place[0], place[1], place[2] * maskBlock + query, key},
                              bindings);
            Value sees = code.make<arith::CmpFOp>(
                arith::CmpFPredicate::UGT, real.select(values.allowed, values.bias, values.fill),
                real(plan::hidingBias));
            Value changes = code.make<arith::CmpFOp>(
                arith::CmpFPredicate::UNE, real.select(values.allowed, values.bias, real(1)),
                real(0));
            found[0] = code.make<arith::OrIOp>(
                found[0], code.make<arith::ShLIOp>(code(code.select(sees, 1, 0)), code(query)));
            found[1] = code.make<arith::OrIOp>(found[1], changes);
          }
          return found;
        });
  }

  void store(Int square, Int state) {
    Int element = block * code.dim(plan::viewOf(table).getExtents().back()) + square;
    code.store(code.make<arith::TruncIOp>(Type(code.getI8Type()), code(state)),
               code.advanceBytes(bindings.at(table), element));
  }

  ThreadCode &code;
  Bindings &bindings;
  plan::KernelOp kernel;
  KernelPass mask;
  Value table;
  Int block;
  Ints place;
  Int queries;
};

} // namespace

Stages attentionStages(plan::AttentionPartOp op, int64_t capability) {
  using enum plan::AttentionPart;
  if (op.getPart() == Blocks)
    return {{product(plan::viewOf(op.getWrites()[0]).getExtents().drop_back()),
             [op](ThreadCode &code, Bindings &bindings, Int block) {
               BlockStates(op, code, bindings, block).write();
             }}};
  AttentionTiling tiling(op, capability);
  auto *write = op.getPart() == Forward   ? writeForward
                : op.getPart() == Queries ? writeQueryGradient
                                          : writeKeyGradients;
  return {{.blocks = product(tiling.grid()),
           .write =
               [tiling, write](ThreadCode &code, Bindings &bindings, Int number) {
                 AttentionBlock block(tiling, code, bindings, number);
                 write(block);
               },
           .threads = tiling.threads(),
           .dynamicSharedBytes = tiling.sharedBytes(),
           .gainsFromAmpere = true}};
}

} // namespace gradc::codegen::cuda
