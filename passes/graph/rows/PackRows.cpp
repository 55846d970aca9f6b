// A packed tensor has an axis of rows, and then the axes of the whole with the coordinates divided
// out. So each op is the same op on one row, with one more axis in front.
#include "dialects/graph/Rearranging.h"
#include "dialects/graph/Roles.h"
#include "passes/graph/Passes.h"
#include "passes/graph/rows/Demand.h"

#include <llvm/ADT/MapVector.h>

using namespace mlir;

namespace gradc::graph {
#define GEN_PASS_DEF_PACKROWS
#include "passes/graph/Passes.h.inc"

namespace {

/// The axes of one row as axes of all, after `front`. A gather's -1 stays.
Axes shifted(AxesRef axes, AxesRef front = {}) {
  Axes all(front);
  for (int64_t axis : axes)
    all.push_back(axis < 0 ? axis : axis + 1);
  return all;
}

template <typename List>
List after(const typename List::value_type &first, ArrayRef<typename List::value_type> rest) {
  List all = {first};
  llvm::append_range(all, rest);
  return all;
}

/// The same op on packed operands, of which those that `hasRows` denies are shared by all rows.
Tensor onRows(Builder &b, Operation *op, ArrayRef<Tensor> x, ArrayRef<bool> hasRows,
              ShapeRef shape) {
  Type element = elementOf(op->getResult(0));
  auto loopsOf = [&](size_t operand, AxesRef loops) {
    return hasRows[operand] ? shifted(loops, 0) : shifted(loops);
  };
  auto next = [](auto along) { return static_cast<int64_t>(along.getAxis()) + 1; };
  auto flat = [](Tensor rows) {
    return rows.reshape(
        after<Shape>(rows.extent(0) * rows.extent(1), ShapeRef(rows.shape()).drop_front(2)));
  };
  return TypeSwitch<Operation *, Tensor>(op)
      .Case([&](BroadcastOp own) { return x[0].broadcast(shape, loopsOf(0, own.getAxes())); })
      .Case([&](TransposeOp own) { return x[0].transpose(shifted(own.getPermutation(), 0)); })
      .Case([&](SliceOp own) {
        return x[0].slice(shape, after<Shape>(0, own.getStarts()), after<Axes>(1, own.getSteps()));
      })
      .Case([&](PadOp own) {
        return x[0].pad(shape, after<Shape>(0, own.getStarts()), after<Axes>(1, own.getSteps()),
                        x[1]);
      })
      .Case([&](ConcatOp own) { return concat(x, next(own)); })
      .Case([&](GatherOp own) {
        return x[0].gather(shape, x.drop_front(), loopsOf(0, own.getAxes()));
      })
      .Case([&](ReduceOp own) { return x[0].reduce(own.getKind(), shifted(own.getAxes())); })
      .Case([&](ScanOp own) { return x[0].scan(own.getKind(), next(own)); })
      .Case([&](SortOp own) { return x[0].sortIndices(next(own), own.getDescending()); })
      .Case([&](SoftmaxOp own) { return softmax(x[0], next(own), own.getLog()); })
      .Case([&](CrossEntropyOp own) { return crossEntropy(x[0], x[1], next(own)); })
      .Case([&](NormalizeOp own) {
        return normalize(x[0], shifted(own.getAxes()), own.getEpsilon().convertToDouble(),
                         own.getCentered())
            .normalized;
      })
      .Case([&](ContractOp own) {
        return b.make<ContractOp>(shape, element, x[0], x[1], loopsOf(0, own.getLhsLoops()),
                                  loopsOf(1, own.getRhsLoops()));
      })
      .Case([&](LinearCrossEntropyOp) {
        return copyOnto(b, op, {flat(x[0]), x[1], x[2], flat(x[3])}, {Shape{product(shape)}})[0]
            .reshape(shape);
      })
      .Case([&](EmbeddingOp) {
        return copyOnto(b, op, {x[0], flat(x[1])}, {Shape{shape[0] * shape[1], shape[2]}})[0]
            .reshape(shape);
      })
      .Default([&](Operation *) { return copyOnto(b, op, x, {Shape(shape)})[0]; });
}

class Packer {
public:
  explicit Packer(EntryOp entry)
      : entry(entry), early(entry), sets(early), demand(entry, early, sets),
        b(entry.getLoc(), entry.getContext()) {}

  void run() {
    auto ops = llvm::filter_to_vector(llvm::make_pointer_range(*entry.getBody()),
                                      [&](Operation *op) { return demand.isPacked(op); });
    if (entry.getSymName() == "train")
      describe();
    if (llvm::none_of(ops, isHeavy))
      return;
    for (Operation *op : ops) {
      Value result = op->getResult(0);
      b.setInsertionPoint(op);
      b.setLoc(op->getLoc());
      auto attention = dyn_cast<AttentionOp>(op);
      Tensor rows = attention ? attend(attention)
                              : rebuild(op, demand.rowsOf(result), *demand.placementOf(result));
      replacements[result] = rows;
    }
    for (auto [whole, rows] : replacements)
      unpack(whole, rows);
  }

private:
  Tensor rebuild(Operation *op, const RowSet *rows, const Placement &placement) {
    Tensors operands;
    SmallVector<bool> hasRows;
    OperandPlacements placements = *operandPlacements(op, placement);
    for (auto [operand, own] : llvm::zip(op->getOperands(), placements)) {
      operands.push_back(own ? packed(operand, rows, *own) : b(operand));
      hasRows.push_back(own.has_value());
    }
    return onRows(b, op, operands, hasRows, packedShape(op->getResult(0), rows, placement));
  }

  Shape packedShape(Value whole, const RowSet *rows, const Placement &placement) {
    return after<Shape>(sets.listOf(rows, placement.domain).count(),
                        placement.rowShape(shapeOf(whole)));
  }

  Tensor attend(AttentionOp op) {
    const RowSet *queries = demand.rowsOf(op);
    const RowSet *keys = demand.keysOf(op);
    const Axes headsInside = {0, 2, 1, 3};
    Tensors operands = b.wrap(op->getOperands());
    for (auto [i, x] : llvm::enumerate(MutableArrayRef(operands).take_front(3))) {
      Tensor rows = packed(x, i == 0 ? queries : keys, tokensIn(x));
      x = rows.reshape({1, rows.extent(0), x.extent(1), x.extent(3)}).transpose(headsInside);
    }
    for (auto [whole, rows] : {std::pair(op.getQuery(), queries), {op.getKey(), keys}}) {
      RowList list = sets.listOf(rows, tokensIn(whole).domain);
      operands.append({list.places, list.rows.reshape(extentsAt(shapeOf(whole), {0, 2}))});
    }
    Shape shape = operands[0].shape();
    shape.back() = operands[2].extent(3);
    return copyOnto(b, op, operands, {shape})[0]
        .transpose(headsInside)
        .reshape(packedShape(op, queries, tokensIn(op)));
  }

  /// Some rows of a value, which has them at `placement`.
  Tensor packed(Value whole, const RowSet *rows, const Placement &placement) {
    for (const Copy &copy : copies[whole])
      if (copy.rows == rows && copy.placement == placement)
        return copy.tensor;
    Tensor tensor = pack(whole, rows, placement);
    copies[whole].push_back({rows, placement, tensor});
    return tensor;
  }

  Tensor pack(Value whole, const RowSet *rows, const Placement &placement) {
    if (!rows)
      return placement.toRows(b(whole));
    RowList to = sets.listOf(rows, placement.domain);
    if (Tensor own = replacements.lookup(whole)) {
      if (demand.rowsOf(whole) == rows)
        return own;
      RowList from = sets.listOf(demand.rowsOf(whole), placement.domain);
      return moveRows(own, from.rows.gather(to.count(), to.places, -1),
                      to.rows.gather(from.count(), from.places, -1));
    }
    // What takes no memory as a whole must not get any just to be packed.
    Operation *op = whole.getDefiningOp();
    if ((early.isLight(whole) || isa<BroadcastOp>(op)) && whole == op->getResult(0) &&
        operandPlacements(op, placement))
      return rebuild(op, rows, placement);
    Shape shape = packedShape(whole, rows, placement);
    Shape small = placement.compact(shapeOf(whole));
    Tensor source = b(whole);
    if (auto iota = dyn_cast<IotaOp>(op)) {
      auto axis = static_cast<int64_t>(iota.getAxis());
      if (!placement.carries(axis))
        return b.iota(shape, axis + 1);
      source = b.iota(small, axis);
    } else if (auto spread = dyn_cast<BroadcastOp>(op)) {
      for (int64_t axis : spread.getAxes())
        small[axis] = source.extent(axis);
      source = b(spread.getInput()).broadcast(small, spread.getAxes());
    }
    return moveRows(placement.toRows(source), to.places, to.rows).broadcastTo(shape);
  }

  /// Gives the ops that still read the whole a tensor with zeros for the other rows.
  void unpack(Value whole, Tensor rows) {
    Value unpacked;
    for (OpOperand &use : llvm::make_early_inc_range(whole.getUses())) {
      if (demand.isPacked(use.getOwner()))
        continue;
      if (isa<CutOp>(use.getOwner())) {
        use.set(rows);
        continue;
      }
      if (!unpacked) {
        const Placement &placement = *demand.placementOf(whole);
        RowList list = sets.listOf(demand.rowsOf(whole), placement.domain);
        b.setInsertionPoint(whole.getDefiningOp());
        b.setLoc(whole.getLoc());
        unpacked = placement.fromRows(moveRows(rows, list.rows, list.places), shapeOf(whole));
      }
      use.set(unpacked);
    }
  }

  void describe() {
    int64_t all = 0;
    int64_t skipping = 0;
    Operation *cause = nullptr;
    for (Operation &op : *entry.getBody()) {
      if (!isHeavy(&op) || op.getNumResults() == 0 || !demand.placementOf(op.getResult(0)))
        continue;
      ++all;
      skipping += demand.isPacked(&op) ? 1 : 0;
      if (!demand.isPacked(&op))
        cause = demand.rowsOf(op.getResult(0)) ? &op : demand.causeOf(op.getResult(0));
    }
    if (skipping > 0)
      setText(entry->getParentOp(), savings::skipped,
              llvm::formatv("positions that cannot reach the loss, in {0} of {1} products",
                            skipping, all)
                  .str());
    if (all == 0)
      setText(entry->getParentOp(), savings::whyNotSkipped, "no layer works position by position");
    else if (cause)
      setText(entry->getParentOp(), savings::whyNotSkipped,
              describeNode(cause) + " may use every position");
  }

  struct Copy {
    const RowSet *rows;
    Placement placement;
    Tensor tensor;
  };

  EntryOp entry;
  EarlyValues early;
  RowSets sets;
  Demand demand;
  Builder b;
  llvm::MapVector<Value, Tensor> replacements;
  DenseMap<Value, SmallVector<Copy, 1>> copies;
};

struct PackRows : impl::PackRowsBase<PackRows> {
  void runOnOperation() override {
    for (EntryOp entry : getOperation().getOps<EntryOp>())
      if (failed(reportErrors(entry, [&] { Packer(entry).run(); })))
        return signalPassFailure();
  }
};

} // namespace
} // namespace gradc::graph
