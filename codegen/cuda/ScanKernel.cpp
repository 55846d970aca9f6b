// Running sums and products. Where a row lies along memory, the lanes of a warp take neighbouring
// elements. A long row is cut into parts, whose totals an earlier launch finds.
#include "codegen/cuda/Mapping.h"
#include "codegen/cuda/Team.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace gradc::codegen::cuda {
namespace {

class ScanKernel {
public:
  explicit ScanKernel(const Mapping &mapping)
      : mapping(mapping), pass(mapping.passes.front()),
        total(pass.accumulators().front().getResult()), rows(mapping.flatten(/*reduced=*/false)),
        length(mapping.loops.back()) {
    bool alongMemory = llvm::any_of(pass.accesses, [](const Access &access) {
      return access.written && !access.isLocal() && access.strides.back() == 1;
    });
    if (alongMemory && rows.width == 1)
      shape.size = std::min(powerOfTwoAbove(length.upper()), warpThreads);
  }

  Stages stages() const {
    Stages all;
    Dim teams = rows.count() * mapping.parts;
    for (bool stores : {false, true})
      if (stores || mapping.parts > 1)
        all.push_back({shape.blocksFor(teams),
                       [*this, teams, stores](ThreadCode &code, Bindings &bindings, Int block) {
                         Team team(code, shape, block, teams);
                         write(team, bindings, stores);
                       }});
    return all;
  }

private:
  void write(Team &team, Bindings &bindings, bool stores) const {
    Code &code = team.code;
    Int rowCount = max(code.dim(rows.count()), 1);
    Int row = team.number % rowCount;
    Int part = mapping.parts > 1 ? team.number / rowCount : 0;
    Point point = mapping.origin();
    rows.place(code, row, point);
    Value identity = initialValues(code, pass, rows.width).front();
    auto both = [&](Value a, Value b) {
      return combine(code, pass, total.getDefiningOp<plan::LocalOp>(), a, b);
    };
    auto totalAt = [&](Int of) {
      return mapping.partialAt(code, bindings, row * rows.width, of, 0);
    };

    Value start = identity;
    if (stores && mapping.parts > 1) {
      start =
          code.loop(team.member, code.select(team.active, part, 0), team.size, identity,
                    [&](Int earlier, ValueRange sum) {
                      return Values{both(sum[0], code.load(totalAt(earlier),
                                                           graph::elementOf(total), point.lanes))};
                    })[0];
      start = team.broadcast(team.reduce(start, both));
    }
    // Every team makes as many steps, since a shuffle needs the whole warp.
    Int steps = ceilDiv(code.count(length), mapping.parts * team.size);
    Value end = code.loop(0, steps, 1, start, [&](Int step, ValueRange before) {
      point.indices.back() = (part * steps + step) * team.size + team.member;
      Value inRange =
          code.make<arith::AndIOp>(team.active, code.less(point.indices.back(), code.dim(length)));
      Value term = code.changeWhen(inRange, identity, [&] {
        bindings[total] = identity;
        return Values{code.spread(emitValue(code, pass, point, bindings, termOfSum()), rows.width)};
      })[0];
      if (!stores)
        return Values{both(before[0], term)};
      auto [earlier, all] = scan(team, before[0], term, both);
      code.when(inRange, [&] { accumulate(code, pass, point, bindings, earlier); });
      return Values{all};
    })[0];
    if (!stores) {
      end = team.reduce(end, both);
      code.when(team.leads(), [&] { code.store(end, totalAt(part), point.lanes); });
    }
  }

  Value termOfSum() const {
    linalg::GenericOp generic = pass.op;
    size_t result = llvm::find(generic.getOutputs(), total) - generic.getOutputs().begin();
    return generic.getBody()->getTerminator()->getOperand(result).getDefiningOp()->getOperand(1);
  }

  /// `start` combined with the terms of the earlier members, and with those of all.
  static std::pair<Value, Value> scan(Team &team, Value start, Value term, Team::Combine both) {
    ThreadCode &code = team.code;
    if (team.size == 1)
      return {start, both(start, term)};
    auto withEarlier = [&](int64_t distance, Value own, Value others) {
      Value earlier = code.fromLane(others, (team.thread + (warpThreads - distance)) % warpThreads);
      return code.make<arith::SelectOp>(code.less(team.member, distance), own, both(own, earlier));
    };
    for (int64_t distance = 1; distance < team.size; distance *= 2)
      term = withEarlier(distance, term, term);
    Int last = (team.thread - team.member + (team.size - 1)) % warpThreads;
    return {withEarlier(1, start, term), both(start, code.fromLane(term, last))};
  }

  const Mapping &mapping;
  const KernelPass &pass;
  Value total;
  FlatLoops rows;
  Dim length;
  TeamShape shape;
};

} // namespace

Stages scanStages(const Mapping &mapping) { return ScanKernel(mapping).stages(); }

} // namespace gradc::codegen::cuda
