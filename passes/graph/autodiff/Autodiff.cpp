// Where the backward pass of an entry starts, and where its results go.
#include "dialects/graph/Scalars.h"
#include "passes/graph/Passes.h"
#include "passes/graph/autodiff/Pullback.h"

using namespace mlir;

namespace gradc::graph {
#define GEN_PASS_DEF_AUTODIFF
#include "passes/graph/Passes.h.inc"

namespace {

/// A parameter or input whose gradient is asked for.
struct Source {
  DeclareOp declaration;
  Value value;
};

/// Leaves one read of each source, outside all regions, so that one value gets all its gradient.
SmallVector<Source> gatherSources(EntryOp entry) {
  DenseMap<std::pair<Slot, StringAttr>, SmallVector<ReadOp, 1>> reads;
  entry.walk([&](ReadOp read) { reads[{read.getSlot(), read.getNameAttr()}].push_back(read); });
  SmallVector<Source> sources;
  for (DeclareOp declaration : entry->getBlock()->getOps<DeclareOp>()) {
    if (!declaration.getDifferentiable() || declaration.getSlot() == Slot::Output)
      continue;
    ArrayRef<ReadOp> all = reads[{declaration.getSlot(), declaration.getNameAttr()}];
    Builder b(declaration.getLoc(), entry.getContext());
    if (all.empty()) {
      b.setInsertionPointToStart(entry.getBody());
    } else {
      b.setInsertionPoint(entry.getBody()->findAncestorOpInBlock(*all.front()));
      b.setLoc(all.front()->getLoc());
    }
    Value value = b.read(declaration.getSlot(), declaration.getName(), declaration.getType());
    for (ReadOp read : all) {
      read.replaceAllUsesWith(value);
      read.erase();
    }
    sources.push_back({declaration, value});
  }
  return sources;
}

/// With the setting `weighted`, a batch counts by what its loss is a mean over.
Tensor weighted(Tensor scale, EntryOp entry) {
  Builder &b = scale.builder();
  for (WriteOp write : writesOf(entry, Slot::Result))
    if (write.getName() == "loss_weight")
      return select(b.setting("weighted", b.getI1Type()), scale * b(write.getValue()), scale);
  return scale;
}

void seed(EntryOp entry, Pullback &pullback, bool partial) {
  Builder &b = pullback.builder;
  for (WriteOp write : llvm::to_vector(entry.getOps<WriteOp>())) {
    Value value = write.getValue();
    b.setLoc(write.getLoc());
    if (write.getSlot() == Slot::Output)
      pullback.give(value,
                    [&] { return b.read(Slot::OutputGradient, write.getName(), value.getType()); });
    else if (write.getSlot() == Slot::Result && !seedOf(write.getName()).empty())
      pullback.give(value, [&] {
        Tensor scale = b.setting(seedOf(write.getName()), b.getF64Type());
        return !partial && write.getName() == "loss" ? weighted(scale, entry) : scale;
      });
  }
}

void writeGradient(Source source, Pullback &pullback) {
  Builder &b = pullback.builder;
  OpBuilder::InsertionGuard guard(b);
  b.setLoc(source.value.getLoc());
  if (Tensor gradient = pullback.gradient(source.value)) {
    b.setInsertionPointAfterValue(gradient);
    b.setLoc(gradient.value().getLoc());
  }
  bool isInput = source.declaration.getSlot() == Slot::Input;
  b.write(isInput ? Slot::InputGradient : Slot::Gradient, source.declaration.getName(),
          pullback.gradientOrZeros(source.value).convert(elementOf(source.value)));
}

/// Weight decay alone would wear away a parameter that gets no gradient, such as another head.
void spareUnreached(EntryOp entry, ArrayRef<Source> sources, const Pullback &pullback) {
  auto unreached = llvm::filter_to_vector(
      sources, [&](const Source &source) { return !pullback.gradient(source.value); });
  if (sources.empty())
    emitWarning(entry.getLoc(), "no parameter is trainable; choose some with --train");
  if (unreached.empty())
    return;
  for (Source source : unreached)
    if (source.declaration.getSlot() == Slot::Parameter)
      source.declaration.setNoDecay(true);
  InFlightDiagnostic warning = emitWarning(unreached.front().value.getLoc());
  warning << "the loss does not depend on '" << unreached.front().declaration.getName() << "'";
  if (unreached.size() > 1)
    warning << " and " << unreached.size() - 1 << " more";
  warning << ", so the gradient is zero";
}

LogicalResult appendBackward(EntryOp entry, bool partial) {
  if (failed(stackSavedValues(entry)))
    return failure();
  SmallVector<Source> sources = gatherSources(entry);
  ForwardPass forward;
  markActive(forward, llvm::map_to_vector(sources, [](Source source) { return source.value; }));

  Block *body = entry.getBody();
  Builder b(entry.getLoc(), entry.getContext());
  b.setInsertionPointToEnd(body);
  auto turn = CutOp::create(b);
  Pullback pullback(b, forward);
  seed(entry, pullback, partial);
  if (failed(pullback.sweep({body->begin(), turn->getIterator()})))
    return failure();
  for (Source source : sources)
    writeGradient(source, pullback);
  if (!partial) {
    turn.erase();
    spareUnreached(entry, sources, pullback);
  }
  return success();
}

struct Autodiff : impl::AutodiffBase<Autodiff> {
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.addExtension(+[](MLIRContext *context, GraphDialect *) {
      attachElementwiseRules(*context);
      attachTensorRules(*context);
      attachCompositeRules(*context);
      attachFusedRules(*context);
      attachControlFlowRules(*context);
    });
  }

  void runOnOperation() override {
    EntryOp train = findEntry(getOperation(), "train");
    EntryOp partial = findEntry(getOperation(), "partial");
    if ((train && failed(appendBackward(train, false))) ||
        (partial && failed(appendBackward(partial, true))))
      return signalPassFailure();
    for (DeclareOp output : declarationsOf(getOperation(), Slot::Output))
      output.setDifferentiable(partial && isa<FloatType>(elementOf(output.getType())));
  }
};

} // namespace
} // namespace gradc::graph
