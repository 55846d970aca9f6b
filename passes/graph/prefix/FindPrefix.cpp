#include "dialects/graph/ComputedExtents.h"
#include "dialects/graph/Roles.h"
#include "passes/graph/Passes.h"
#include "passes/graph/prefix/SamplesApart.h"
#include "passes/graph/rows/EarlyValues.h"

#include <llvm/ADT/SetVector.h>
#include <mlir/Transforms/RegionUtils.h>

using namespace mlir;

namespace gradc::graph {
#define GEN_PASS_DEF_FINDPREFIX
#include "passes/graph/Passes.h.inc"

namespace {

/// In multiply-adds for each byte of features: what it takes for reading them back to pay, and what
/// it takes for a later cut to be worth more room.
constexpr double leastWorkPerByte = 16, workPerByte = 256;
/// Of the forward pass. A smaller prefix is not worth a cache.
constexpr double leastShare = 0.1;

double elementsOf(Value value) { return static_cast<double>(maxElements(shapeOf(value))); }
double bytesOf(Value value) {
  return elementsOf(value) * static_cast<double>(byteWidth(elementOf(value)));
}

/// Its multiply-adds, at the largest extents.
double workOf(Operation *op) {
  auto extent = [](Value tensor, size_t axis) {
    return static_cast<double>(std::max<int64_t>(shapeOf(tensor)[axis].upper(), 1));
  };
  double inner = 0;
  for (Region &region : op->getRegions())
    for (Operation &each : region.front())
      inner += workOf(&each);
  return TypeSwitch<Operation *, double>(op)
      .Case([](ContractOp product) { return multiplyAddsOf(product); })
      .Case([&](ConvOp conv) {
        ConvTensors tensors = convTensors(conv);
        return elementsOf(tensors.output) * elementsOf(tensors.filter) / extent(tensors.filter, 0);
      })
      .Case([&](AttentionOp own) { return 2 * elementsOf(own) * extent(own.getKey(), 2); })
      .Case([&](LinearCrossEntropyOp own) { return elementsOf(own) * elementsOf(own.getWeight()); })
      .Case([&](LoopOp loop) {
        return inner * static_cast<double>(maxElements(loop.getTripCount()));
      })
      .Default(inner);
}

SetVector<Value> inputsOf(Operation *op) {
  SetVector<Value> inputs(llvm::from_range, op->getOperands());
  getUsedValuesDefinedAbove(op->getRegions(), inputs);
  return inputs;
}

class PrefixFinder {
public:
  PrefixFinder(EntryOp entry, const Dim &batch)
      : entry(entry), batch(batch), samples(entry, batch) {
    FrozenReads frozen(entry->getParentOfType<ModuleOp>());
    for (Operation &op : *entry.getBody())
      classify(&op, frozen);
  }

  /// Returns the share of the work that lies before the cut, or 0 if it made none.
  double cut() {
    size_t end = chooseEnd();
    if (end == 0)
      return 0;
    DenseSet<Operation *> prefix(llvm::from_range, ArrayRef(candidates).take_front(end));
    auto isLater = [&](OpOperand &use) {
      return !prefix.contains(entry.getBody()->findAncestorOpInBlock(*use.getOwner()));
    };
    bool bySample = areRowsChosenBySample();
    double work = 0;
    for (Operation *op : ArrayRef(candidates).take_front(end)) {
      work += workOf(op);
      for (Value result : op->getResults()) {
        if (llvm::none_of(result.getUses(), isLater))
          continue;
        OpBuilder b(op->getBlock(), std::next(op->getIterator()));
        auto feature = FeatureOp::create(b, op->getLoc(), result.getType(), result, bySample);
        if (batch != 1)
          feature->setAttr(role::sampleAxis, b.getI64IntegerAttr(samples.of(result).axis));
        prefix.insert(feature);
        result.replaceUsesWithIf(feature, isLater);
      }
    }
    return work / totalWork;
  }

  std::string whyNot() const {
    if (firstObstacle.empty())
      return candidates.empty() ? "the model does not start with frozen layers"
                                : "the frozen layers at the start are too small a part to pay";
    return firstObstacle;
  }

private:
  /// A value is at least as late as those that it is computed from.
  enum class Stage : uint8_t {
    Fixed,
    /// From the inputs without a product, so that both sides of a cut can compute it.
    Light,
    Prefix,
    /// It depends on nothing that trains, but is random or cannot be kept.
    Unsteady,
    Trained
  };

  void classify(Operation *op, const FrozenReads &frozen) {
    Stage stage = Stage::Fixed;
    bool followsPrefix = false;
    for (Value input : inputsOf(op)) {
      stage = std::max(stage, stages.lookup(input));
      followsPrefix |= stages.lookup(input) == Stage::Prefix;
    }
    StringRef obstacle = "is random";
    auto stopAt = [&](StringRef why) {
      obstacle = why;
      stage = std::max(stage, Stage::Unsteady);
    };
    op->walk([&](Operation *inner) {
      if (auto read = dyn_cast<ReadOp>(inner); read && read.getSlot() == Slot::Setting)
        stopAt("is random");
      else if (read && !frozen.contains(read))
        stage = Stage::Trained;
      else if (read && read.getSlot() == Slot::Input)
        stage = std::max(stage, Stage::Light);
      if (isa<HostOp>(inner))
        stopAt("runs on the host");
    });
    if (isa<BindOp>(op) || namesComputed(op))
      stopAt("has a shape that depends on data");
    if (batch != 1 && samples.dependsOnPlace(op))
      stopAt("depends on a sample's place in the batch");
    if (stage == Stage::Light && isHeavy(op))
      stage = Stage::Prefix;
    if (stage == Stage::Unsteady && (followsPrefix || isHeavy(op)) && firstObstacle.empty())
      firstObstacle = describeNode(op) + " " + obstacle.str();
    if (stage == Stage::Prefix && !isa<WriteOp>(op))
      candidates.push_back(op);
    for (Value result : op->getResults())
      stages[result] = stage;
    totalWork += workOf(op);
  }

  bool canKeep(Value value) {
    Flow flow = samples.of(value);
    if (batch == 1 || !isa<FloatType>(elementOf(value)))
      return isa<FloatType>(elementOf(value));
    if (flow.kind == Flow::Kind::Combined && firstObstacle.empty())
      firstObstacle = SampleFlow::describe(flow);
    if (!flow.isPerSample())
      return false;
    Shape shape = shapeOf(value);
    return flow.inner == 1 && std::exchange(shape[flow.axis], 1) == batch &&
           !samples.counts(product(shape));
  }

  /// How many of the candidates, which are in order, make the best prefix.
  size_t chooseEnd() {
    DenseMap<Operation *, size_t> numbers;
    for (auto [number, op] : llvm::enumerate(candidates))
      numbers[op] = number;
    // A value has to be kept by each cut up to its last user among the candidates, or by all.
    std::vector<SmallVector<Value, 2>> lastUsedBy(candidates.size() + 1);
    double work = 0, bytes = 0, bestGain = -HUGE_VAL;
    int64_t unfit = 0;
    DenseMap<Type, int64_t> types;
    auto count = [&](Value value, int sign) {
      bytes += sign * bytesOf(value);
      unfit += canKeep(value) ? 0 : sign;
      types[elementOf(value)] += sign;
      if (types[elementOf(value)] == 0)
        types.erase(elementOf(value));
    };
    size_t best = 0;
    for (auto [number, op] : llvm::enumerate(candidates)) {
      work += workOf(op);
      for (Value result : op->getResults()) {
        size_t last = number;
        for (Operation *user : result.getUsers())
          last = std::max(last, numbers.lookup_or(entry.getBody()->findAncestorOpInBlock(*user),
                                                  candidates.size()));
        count(result, 1);
        lastUsedBy[last].push_back(result);
      }
      for (Value value : lastUsedBy[number])
        count(value, -1);
      if (double gain = work - workPerByte * bytes;
          unfit == 0 && types.size() == 1 && bytes > 0 && gain > bestGain &&
          work >= std::max(leastWorkPerByte * bytes, leastShare * totalWork)) {
        bestGain = gain;
        best = number + 1;
      }
    }
    return best;
  }

  /// Masks and selections are what leaves rows out. A scalar does so only once it is broadcast.
  bool areRowsChosenBySample() {
    return batch == 1 || llvm::none_of(entry.getOps(), [&](Operation &op) {
             auto isMixed = [&](Value value) {
               return rankOf(value) > 0 && samples.of(value).kind == Flow::Kind::Combined;
             };
             return samples.dependsOnPlace(&op) || llvm::any_of(op.getResults(), isMixed);
           });
  }

  EntryOp entry;
  Dim batch;
  SamplesApart samples;
  DenseMap<Value, Stage> stages;
  SmallVector<Operation *> candidates;
  double totalWork = 0;
  std::string firstObstacle;
};

struct FindPrefix : impl::FindPrefixBase<FindPrefix> {
  void runOnOperation() override {
    if (failed(reportErrors(getOperation(), [&] { find(getOperation()); })))
      signalPassFailure();
  }

  static void find(ModuleOp module) {
    EntryOp train = findEntry(module, "train");
    std::optional<Dim> batch = sampleCountOf(module);
    if (!train)
      return;
    if (!batch)
      return setText(module, savings::whyNotCached, "no axis of the inputs counts samples");
    PrefixFinder finder(train, *batch);
    double share = finder.cut();
    if (share == 0)
      return setText(module, savings::whyNotCached, finder.whyNot());
    setText(module, savings::cached,
            llvm::formatv("the frozen start of the model, {0:f0}% of its forward pass", 100 * share)
                .str());
    if (EntryOp evaluate = findEntry(module, "evaluate"))
      PrefixFinder(evaluate, *batch).cut();
  }
};

} // namespace
} // namespace gradc::graph
