#include "passes/graph/simplify/Simplify.h"
#include "passes/plan/Apart.h"
#include "passes/plan/Parts.h"
#include "passes/plan/Passes.h"

#include <llvm/ADT/MapVector.h>
#include <mlir/IR/IRMapping.h>

using namespace mlir;
using namespace gradc::graph;

namespace gradc::plan {

#define GEN_PASS_DEF_REPEATACTIVATIONS
#include "passes/plan/Passes.h.inc"

namespace {

/// A smaller tensor is not worth a launch.
constexpr int64_t largeElements = 65536;
/// Nor is one that waits for fewer products than this.
constexpr int64_t fewestProducts = 8;
/// More ops than this cost too much to run twice.
constexpr size_t largestFamily = 128;
/// An element takes as long as some tens of multiply-adds, so this keeps the cost near 1%.
constexpr double termsPerRepeat = 4096;

/// The ops that follow from one large tensor and from no other, in order.
using Family = llvm::SmallSetVector<Operation *, 8>;

bool unfolds(Operation *op) { return isa<PadOp, WindowsOp>(op); }

bool isRepeatable(Operation *op) {
  // A narrow copy is made to be kept.
  if (auto convert = dyn_cast<ConvertOp>(op))
    return byteWidth(elementOf(convert)) >= byteWidth(elementOf(convert.getInput()));
  return (isElementwise(op) && !isa<RandomOp>(op)) || isView(op) || unfolds(op);
}

bool takesNoWorkspace(Operation *op) { return isa<ConstantOp, IotaOp>(op) || isParameterRead(op); }

llvm::MapVector<Value, Family> familiesOf(EntryOp entry) {
  llvm::MapVector<Value, Family> families;
  DenseMap<Value, Value> sources;
  for (Operation &op : *entry.getBody()) {
    llvm::SmallSetVector<Value, 2> from;
    for (Value operand : op.getOperands())
      if (Value source = sources.lookup(operand))
        from.insert(source);
    for (Value result : op.getResults()) {
      if (takesNoWorkspace(&op) || maxElements(shapeOf(result)) < largeElements)
        continue;
      if (!isRepeatable(&op) || from.size() > 1) {
        sources[result] = result;
      } else if (!from.empty()) {
        sources[result] = from.front();
        families[from.front()].insert(&op);
      }
    }
  }
  return families;
}

/// Computes the stored members of a family again for the uses that come much later.
class Repeater {
public:
  Repeater(Value source, const Family &family, const DenseMap<Operation *, int64_t> &productsBefore)
      : source(source), family(family), productsBefore(productsBefore) {}

  /// Returns whether it repeated anything.
  bool run() {
    SmallVector<OpOperand *> late = lateUses();
    if (late.empty())
      return false;
    firstLate = placeOf(late.front());
    traceMembers();
    // Unless the source is kept anyway, it would only take the place of the copy.
    if (llvm::none_of(late, [&](OpOperand *use) { return fromSource.contains(use->get()); }))
      return false;
    llvm::erase_if(late, [&](OpOperand *use) { return !fromStored.contains(use->get()); });
    for (OpOperand *use : late) {
      OpBuilder b(placeOf(use));
      use->set(repeat(b, use->get(), needsMemory(use) ? storedCopies : inlineCopies));
    }
    return !late.empty();
  }

private:
  static Operation *placeOf(OpOperand *use) {
    return use->get().getParentBlock()->findAncestorOpInBlock(*use->getOwner());
  }

  /// The uses from outside the family that follow the longest wait, in order.
  SmallVector<OpOperand *> lateUses() const {
    SmallVector<OpOperand *> uses;
    auto collect = [&](Value value) {
      for (OpOperand &use : value.getUses())
        if (!family.contains(use.getOwner()))
          uses.push_back(&use);
    };
    collect(source);
    for (Operation *member : family)
      collect(member->getResult(0));
    llvm::stable_sort(uses, [&](OpOperand *a, OpOperand *b) {
      return productsBefore.at(placeOf(a)) < productsBefore.at(placeOf(b));
    });

    size_t first = uses.size();
    int64_t longest = fewestProducts - 1;
    for (size_t i = 1; i < uses.size(); ++i)
      if (int64_t wait =
              productsBefore.at(placeOf(uses[i])) - productsBefore.at(placeOf(uses[i - 1]));
          wait > longest) {
        longest = wait;
        first = i;
      }
    uses.erase(uses.begin(), uses.begin() + first);
    llvm::stable_sort(
        uses, [&](OpOperand *a, OpOperand *b) { return placeOf(a)->isBeforeInBlock(placeOf(b)); });
    return uses;
  }

  /// Whether a convolution or an early product needs it in memory.
  bool isStoredEarly(Value value) const {
    return llvm::any_of(value.getUses(), [&](OpOperand &use) {
      Operation *user = use.getOwner();
      if (isView(user))
        return isStoredEarly(user->getResult(0));
      return (unfolds(user) || isa<ContractOp>(user)) && placeOf(&use)->isBeforeInBlock(firstLate);
    });
  }

  void traceMembers() {
    fromSource.insert(source);
    for (Operation *member : family) {
      auto reads = [&](const DenseSet<Value> &values) {
        return llvm::any_of(member->getOperands(), [&](Value v) { return values.contains(v); });
      };
      Value result = member->getResult(0);
      bool isStored = isElementwise(member) && isStoredEarly(result);
      if (isStored || reads(fromStored))
        fromStored.insert(result);
      if (!isStored && reads(fromSource))
        fromSource.insert(result);
    }
  }

  bool needsMemory(OpOperand *use) const {
    return unfolds(beforeViews(use->get()).getDefiningOp()) || isa<ContractOp>(use->getOwner()) ||
           placeOf(use) != use->getOwner();
  }

  Value repeat(OpBuilder &b, Value value, IRMapping &copies) const {
    Operation *op = value.getDefiningOp();
    if (!family.contains(op) || copies.contains(value))
      return copies.lookupOrDefault(value);
    for (Value operand : op->getOperands())
      repeat(b, operand, copies);
    Operation *copy = b.clone(*op, copies);
    copy->setDiscardableAttr(repeatMark, b.getUnitAttr());
    keepApart(copy);
    return copy->getResult(0);
  }

  Value source;
  const Family &family;
  const DenseMap<Operation *, int64_t> &productsBefore;
  Operation *firstLate = nullptr;
  /// The values that read the source's memory, and those that read a member's.
  DenseSet<Value> fromSource, fromStored;
  /// Apart, so that a mask does not keep the copy for a product in memory.
  IRMapping storedCopies, inlineCopies;
};

double elementsOf(Value value) { return static_cast<double>(maxElements(shapeOf(value))); }

void repeatActivations(EntryOp entry) {
  DenseMap<Operation *, int64_t> productsBefore;
  int64_t products = 0;
  double allowance = 0;
  for (Operation &op : *entry.getBody()) {
    productsBefore[&op] = products;
    op.walk([&](ContractOp product) {
      ++products;
      allowance += multiplyAddsOf(product) / termsPerRepeat;
    });
  }
  // The earliest would be kept the longest.
  for (const auto &[source, family] : familiesOf(entry))
    if (family.size() <= largestFamily && elementsOf(source) <= allowance &&
        Repeater(source, family, productsBefore).run())
      allowance -= elementsOf(source);
  removeDeadCode(entry);
}

struct RepeatActivations : impl::RepeatActivationsBase<RepeatActivations> {
  void runOnOperation() override {
    llvm::for_each(getOperation().getOps<EntryOp>(), repeatActivations);
  }
};

} // namespace
} // namespace gradc::plan
