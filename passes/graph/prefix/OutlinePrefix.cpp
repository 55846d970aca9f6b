#include "dialects/graph/Roles.h"
#include "dialects/graph/Scalars.h"
#include "passes/graph/Passes.h"
#include "passes/graph/rows/EarlyValues.h"
#include "passes/graph/simplify/Simplify.h"

#include <llvm/ADT/StringSet.h>

using namespace mlir;

namespace gradc::graph {
#define GEN_PASS_DEF_OUTLINEPREFIX
#include "passes/graph/Passes.h.inc"

namespace {

/// Nothing where the batch is always one sample.
std::optional<int64_t> samplesIn(FeatureOp op) {
  auto axis = op->getAttrOfType<IntegerAttr>(role::sampleAxis);
  return axis ? std::optional(axis.getInt()) : std::nullopt;
}

/// The order of a feature's axes in a sample's row.
Axes orderOf(FeatureOp op) {
  std::optional<int64_t> axis = samplesIn(op);
  Axes order = axis ? otherAxes(*axis, rankOf(op)) : allAxes(rankOf(op));
  if (axis)
    order.insert(order.begin(), *axis);
  return order;
}

Shape matrixOf(FeatureOp op) {
  Shape shape = extentsAt(shapeOf(op), orderOf(op));
  return samplesIn(op) ? Shape{shape[0], product(ShapeRef(shape).drop_front())}
                       : Shape{1, product(shape)};
}

/// The ops of an entry that use, however indirectly, the result of one that `isSource` picks.
DenseSet<Operation *> following(EntryOp entry, function_ref<bool(Operation *)> isSource) {
  DenseSet<Operation *> found;
  for (Operation &op : entry.getOps())
    op.walk([&](Operation *inner) {
      if (isSource(inner) || llvm::any_of(inner->getOperands(), [&](Value operand) {
            return found.contains(operand.getDefiningOp());
          }))
        found.insert(&op);
    });
  return found;
}

/// The ops that need the features, or anything that a prefix may not read.
DenseSet<Operation *> afterPrefix(EntryOp entry) {
  FrozenReads frozen(entry->getParentOfType<ModuleOp>());
  return following(entry, [&](Operation *op) {
    auto read = dyn_cast<ReadOp>(op);
    return isa<FeatureOp, HostOp>(op) || (read && !frozen.contains(read));
  });
}

/// Returns the type of the features.
Type addPrefixEntry(EntryOp entry) {
  auto module = entry->getParentOfType<ModuleOp>();
  StringRef name = entry.getSymName();
  // The prefix makes the checks that it can, so that no features come from a wrong input.
  EntryOp prefix = copyEntry(entry, (name + "_features").str());
  DenseSet<Operation *> later = afterPrefix(prefix);
  for (Operation &op : llvm::make_early_inc_range(prefix.getOps()))
    if (isa<WriteOp>(op) || (isa<CheckOp>(op) && later.contains(&op)))
      op.erase();
  Builder b(entry.getLoc(), entry.getContext());
  b.setInsertionPointToEnd(prefix.getBody());
  Tensors parts;
  for (FeatureOp op : prefix.getOps<FeatureOp>())
    parts.push_back(b(op.getInput()).transpose(orderOf(op)).reshape(matrixOf(op)));
  Tensor all = concat(parts, 1);
  Type type = all.value().getType();
  b.write(Slot::Features, name, all);
  OpBuilder outside(*module.getOps<EntryOp>().begin());
  DeclareOp::create(outside, entry.getLoc(), Slot::Features, name, type);
  removeDeadCode(prefix);
  return type;
}

/// `starts` has the columns at which an earlier reader found the features with a number.
void readFeatures(EntryOp entry, StringRef name, Type type, DenseMap<Attribute, Dim> &starts) {
  Builder b(entry.getLoc(), entry.getContext());
  // Of the prefix's checks, the rest repeats only the ones that take no product.
  DenseSet<Operation *> later = afterPrefix(entry);
  DenseSet<Operation *> heavy = following(entry, isHeavy);
  for (CheckOp op : llvm::make_early_inc_range(entry.getOps<CheckOp>()))
    if (heavy.contains(op) && !later.contains(op))
      op.erase();
  Dim start;
  for (FeatureOp op : llvm::make_early_inc_range(entry.getOps<FeatureOp>())) {
    b.setInsertionPoint(op);
    b.setLoc(op.getLoc());
    Dim width = matrixOf(op)[1];
    if (Attribute number = op->getAttr(featureNumber))
      start = starts.try_emplace(number, start).first->second;
    op.replaceAllUsesWith(b.read(Slot::Features, name, type)
                              .sliceAxis(1, std::exchange(start, start + width), width)
                              .reshape(extentsAt(shapeOf(op), orderOf(op)))
                              .transpose(inversePermutation(orderOf(op)))
                              .value());
    op.erase();
  }
  removeDeadCode(entry);
}

/// The features are named after the first of the entries that read them.
void markUnreadInputs(ArrayRef<EntryOp> readers) {
  llvm::StringSet<> read;
  for (EntryOp reader : readers)
    reader.walk([&](ReadOp op) {
      if (op.getSlot() == Slot::Input)
        read.insert(op.getName());
    });
  EntryOp entry = readers.front();
  for (DeclareOp input : declarationsOf(entry->getParentOfType<ModuleOp>(), Slot::Input)) {
    if (read.contains(input.getName()))
      continue;
    SmallVector<StringRef> entries = textsOf(input, savings::behindFeatures);
    entries.push_back(entry.getSymName());
    input->setAttr(savings::behindFeatures, mlir::Builder(input).getStrArrayAttr(entries));
  }
}

struct OutlinePrefix : impl::OutlinePrefixBase<OutlinePrefix> {
  void runOnOperation() override {
    for (EntryOp entry : llvm::to_vector(getOperation().getOps<EntryOp>())) {
      if (entry.getOps<FeatureOp>().empty() || entry.getSymName() == lossEntry)
        continue;
      SmallVector<EntryOp> readers = {entry};
      if (EntryOp twin = findEntry(getOperation(), lossEntry);
          twin && entry.getSymName() == "evaluate")
        readers.push_back(twin);
      auto outline = [&] {
        Type type = addPrefixEntry(entry);
        DenseMap<Attribute, Dim> starts;
        for (EntryOp reader : readers)
          readFeatures(reader, entry.getSymName(), type, starts);
      };
      if (failed(reportErrors(entry, outline)))
        return signalPassFailure();
      // With several losses the runtime may take a batch again, from its inputs.
      if (lossPartCount(getOperation()) == 0)
        markUnreadInputs(readers);
    }
  }
};

} // namespace
} // namespace gradc::graph
