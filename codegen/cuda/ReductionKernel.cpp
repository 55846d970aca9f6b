// Reduction and row kernels, and scatters. A team of threads takes each row: neighbours if the row
// lies along memory, and otherwise threads that are some way apart. Nothing is atomic, so every run
// has the same bits.
#include "codegen/cuda/Mapping.h"
#include "codegen/cuda/Team.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/MemRef/IR/MemRef.h>

using namespace mlir;

namespace gradc::codegen::cuda {
namespace {

/// The part of a scatter's address that comes from data, or null in any other pass.
Value scatteredOffset(const KernelPass &pass) {
  for (auto store : pass.op->getRegion(0).getOps<memref::StoreOp>())
    return store.getIndices()[0].getDefiningOp()->getOperand(0).getDefiningOp()->getOperand(1);
  return {};
}

class ReductionKernel {
public:
  explicit ReductionKernel(const Mapping &mapping)
      : mapping(mapping), rows(mapping.flatten(/*reduced=*/false)),
        steps(mapping.flatten(/*reduced=*/true)), parts(mapping.parts) {
    int64_t spare = enoughThreads / std::max<int64_t>(rows.count().upper() * parts, 1);
    int64_t length = steps.count().upper() / parts;
    constexpr int64_t fewSteps = 8;
    if (mapping.contiguous >= mapping.parallel) {
      shape.size = std::min(powerOfTwoAbove(length),
                            std::clamp(powerOfTwoAbove(spare), warpThreads, blockThreads));
    } else if (plan::KernelOp(mapping.kernel).getKind() == plan::KernelKind::Reduction) {
      // Neighbouring teams still read this many elements side by side.
      constexpr int64_t run = 128;
      int64_t sideBySide =
          std::min({powerOfTwoAbove(rows.count().upper()), run / rows.width, warpThreads});
      shape = {std::min({powerOfTwoAbove(length / fewSteps), powerOfTwoAbove(spare),
                         blockThreads / sideBySide}),
               /*interleaved=*/true};
    }
    if (scatteredOffset(mapping.passes.front()))
      owners = std::min(powerOfTwoAbove(std::min(spare, length / fewSteps)), blockThreads);
  }

  Stages stages() const {
    Stages all = {stageOf(shape, rows.count() * parts * owners, &ReductionKernel::writeRows)};
    if (parts > 1) {
      constexpr int64_t partsPerThread = 4, sideBySide = 4;
      TeamShape ofParts{
          std::min(powerOfTwoAbove(parts / partsPerThread), blockThreads / sideBySide),
          /*interleaved=*/true};
      all.push_back(stageOf(ofParts, rows.count() * rows.width, &ReductionKernel::combineParts));
    }
    return all;
  }

private:
  Stage stageOf(TeamShape of, const Dim &teams,
                void (ReductionKernel::*write)(Team &, Bindings &) const) const {
    return {of.blocksFor(teams),
            [*this, of, teams, write](ThreadCode &code, Bindings &bindings, Int block) {
              Team team(code, of, block, teams);
              (this->*write)(team, bindings);
            }};
  }

  void writeRows(Team &team, Bindings &bindings) const {
    Code &code = team.code;
    Int rowCount = max(code.dim(rows.count()), 1);
    Ints place = parts * owners == 1
                     ? Ints{0, team.number}
                     : delinearize(team.number, {0, rowCount},
                                   rows.count().upper() * parts * owners <= INT32_MAX);
    Int part = place[0];
    Int row = place[1];
    Point point = mapping.origin();
    rows.place(code, row, point);
    if (parts == 1)
      return writePasses(team, bindings, mapping.passes, point, part);

    const KernelPass &pass = mapping.passes.front();
    writePasses(team, bindings, pass, point, part);
    code.when(team.leads(), [&] {
      for (auto [i, sum] : llvm::enumerate(pass.accumulators()))
        code.store(bindings.at(sum), mapping.partialAt(code, bindings, row * rows.width, part, i),
                   point.lanes);
    });
  }

  void combineParts(Team &team, Bindings &bindings) const {
    Code &code = team.code;
    const KernelPass &pass = mapping.passes.front();
    SmallVector<plan::LocalOp> locals = pass.accumulators();
    Values totals =
        code.loop(team.member, code.select(team.active, parts, 0), team.size,
                  initialValues(code, pass, 1), [&](Int part, ValueRange sums) {
                    Values next;
                    for (auto [i, local] : llvm::enumerate(locals))
                      next.push_back(
                          combine(code, pass, local, sums[i],
                                  code.load(mapping.partialAt(code, bindings, team.number, part, i),
                                            sums[i].getType())));
                    return next;
                  });
    finishSums(team, bindings, pass, totals);
    FlatLoops single{graph::extentsAt(mapping.loops, rows.loops), rows.loops};
    Point point = mapping.origin();
    single.place(code, team.number, point);
    writePasses(team, bindings, ArrayRef(mapping.passes).drop_front(), point, 0);
  }

  void writePasses(Team &team, Bindings &bindings, ArrayRef<KernelPass> passes, const Point &row,
                   Int part) const {
    for (auto [i, pass] : llvm::enumerate(passes)) {
      if (!pass.perRow) {
        finishSums(team, bindings, pass, sweep(team, bindings, pass, row, part));
      } else {
        writeOnce(team, bindings, pass, row);
      }
      // The first member has each result. The others need it only for another sweep.
      if (llvm::any_of(passes.drop_front(i + 1),
                       [](const KernelPass &later) { return !later.perRow; }))
        for (const Access &access : pass.accesses)
          if (access.isLocal() && access.written)
            bindings[access.memref] = team.broadcast(bindings.at(access.memref));
    }
  }

  /// Runs a pass over this member's share of the reduced loops.
  Values sweep(Team &team, Bindings &bindings, const KernelPass &pass, Point point,
               Int part) const {
    Code &code = team.code;
    Int begin = 0;
    Int end = code.dim(steps.count());
    if (parts > 1) {
      Int length = ceilDiv(end, parts * team.size) * team.size;
      begin = part * length;
      end = min(begin + length, end);
    }
    return code.loop(begin + team.member, code.select(team.active, end, 0), team.size,
                     initialValues(code, pass, mapping.width), [&](Int step, ValueRange sums) {
                       steps.place(code, step, point);
                       if (owners == 1)
                         return accumulate(code, pass, point, bindings, sums);
                       // Each address has one owner, who makes all of its updates in order.
                       Int offset = code.integer(
                           emitValue(code, pass, point, bindings, scatteredOffset(pass)));
                       constexpr int64_t mixer = 0x1E3779B97F4A7C15;
                       code.when(code.equal(offset * mixer / (int64_t{1} << 48) % owners, part),
                                 [&] { emitPass(code, pass, point, bindings); });
                       return Values();
                     });
  }

  void finishSums(Team &team, Bindings &bindings, const KernelPass &pass, ValueRange sums) const {
    Code &code = team.code;
    for (auto [local, sum] : llvm::zip_equal(pass.accumulators(), sums)) {
      auto both = [&](Value a, Value b) { return combine(code, pass, local, a, b); };
      bindings[local] =
          team.reduce(steps.width > 1 ? combineLanes(code, pass, local, sum) : sum, both);
    }
  }

  /// Runs a pass without reduced loops on the first member alone, since it may update in place.
  static void writeOnce(Team &team, Bindings &bindings, const KernelPass &pass, const Point &row) {
    Code &code = team.code;
    Values locals;
    Values zeros;
    for (const Access &access : pass.accesses) {
      if (access.isLocal() && access.written) {
        locals.push_back(access.memref);
        zeros.push_back(code.spread(
            code.make<arith::ConstantOp>(code.getZeroAttr(graph::elementOf(access.memref))),
            row.lanes.width));
      }
    }
    Values results = code.changeWhen(team.leads(), zeros, [&] {
      emitPass(code, pass, row, bindings);
      return llvm::map_to_vector(locals, [&](Value local) { return bindings.at(local); });
    });
    for (auto [local, result] : llvm::zip_equal(locals, results))
      bindings[local] = result;
  }

  const Mapping &mapping;
  FlatLoops rows, steps;
  /// The chunks of each row.
  int64_t parts;
  TeamShape shape;
  /// The threads that share a row of a scatter.
  int64_t owners = 1;
};

} // namespace

Stages reductionStages(const Mapping &mapping) { return ReductionKernel(mapping).stages(); }

} // namespace gradc::codegen::cuda
