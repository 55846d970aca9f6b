#include "passes/graph/LossSpec.h"
#include "passes/graph/Passes.h"

#include <llvm/ADT/StringSet.h>

using namespace mlir;

namespace gradc::graph {
#define GEN_PASS_DEF_SPLITMODES
#include "passes/graph/Passes.h.inc"

namespace {

EntryOp copyInMode(EntryOp model, StringRef name, bool training) {
  EntryOp entry = copyEntry(model, name);
  entry.walk([&](ReadOp read) {
    if (read.getSlot() != Slot::Setting || read.getName() != "training")
      return;
    Builder b(read.getLoc(), read);
    read.replaceAllUsesWith(b.integer(training, b.getI1Type()).value());
    read.erase();
  });
  // Only a partial run can stop halfway.
  if (name != "partial")
    entry.walk([](CutOp cut) { cut.erase(); });
  return entry;
}

void dropWrites(EntryOp entry, Slot slot) {
  for (WriteOp write : writesOf(entry, slot))
    write.erase();
}

/// Erases whatever depends on an input that only the loss reads, including the checks of it.
void dropLabels(EntryOp entry) {
  llvm::StringSet<> labels;
  for (DeclareOp input : declarationsOf(entry->getParentOfType<ModuleOp>(), Slot::Input))
    if (input.getLossOnly())
      labels.insert(input.getName());
  SetVector<Operation *> dependent;
  for (ReadOp read : entry.getOps<ReadOp>())
    if (read.getSlot() == Slot::Input && labels.contains(read.getName()))
      dependent.insert(read);
  for (CheckOp check : entry.getOps<CheckOp>())
    if (check->hasAttr(lossCheckMark))
      dependent.insert(check);
  for (size_t i = 0; i < dependent.size(); ++i)
    for (Operation *user : dependent[i]->getUsers())
      dependent.insert(entry.getBody()->findAncestorOpInBlock(*user));
  for (Operation *op : dependent)
    op->dropAllReferences();
  for (Operation *op : dependent)
    op->erase();
}

struct SplitModes : impl::SplitModesBase<SplitModes> {
  using Base::Base;

  void runOnOperation() override {
    EntryOp model = findEntry(getOperation(), "model");
    if (!model) {
      emitError(getOperation().getLoc(), "there is no entry @model to split");
      return signalPassFailure();
    }
    bool hasLoss = !writesOf(model, Slot::Result).empty();
    EntryOp infer = copyInMode(model, "infer", false);
    dropWrites(infer, Slot::Result);
    dropLabels(infer);
    if (hasLoss)
      copyInMode(model, "evaluate", false);
    if (forwardOnly && !model.getOps<CutOp>().empty()) {
      emitError(getOperation().getLoc(),
                "--cut splits a partial run, which needs gradients; drop --forward-only");
      return signalPassFailure();
    }
    if (forwardOnly) {
      for (DeclareOp declaration : getOperation().getOps<DeclareOp>())
        declaration.setDifferentiable(false);
    } else {
      if (hasLoss)
        dropWrites(copyInMode(model, "train", true), Slot::Output);
      copyInMode(model, "partial", true);
    }
    model.erase();
  }
};

} // namespace
} // namespace gradc::graph
