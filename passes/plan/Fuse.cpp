#include "passes/plan/Passes.h"
#include "passes/plan/fusion/EntryScheduler.h"
#include "passes/plan/fusion/KernelWriter.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Linalg/IR/Linalg.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/MemRef/IR/MemRef.h>

using namespace mlir;

namespace gradc::plan {

#define GEN_PASS_DEF_FUSE
#include "passes/plan/Passes.h.inc"

namespace {

/// Holds each distinct kernel once, ahead of the entries.
class KernelTable {
public:
  explicit KernelTable(Operation *firstEntry) : firstEntry(firstEntry) {}

  StringAttr nameOf(OwningOpRef<KernelOp> kernel) {
    llvm::hash_code hash = llvm::hash_combine_range(kernel->getBody()->getArgumentTypes());
    kernel->walk([&](Operation *op) {
      hash = llvm::hash_combine(hash, op->getName(), op->hashProperties());
    });
    SmallVector<KernelOp, 1> &candidates = known[hash];
    for (KernelOp other : candidates) {
      kernel->setSymNameAttr(other.getSymNameAttr());
      if (OperationEquivalence::isEquivalentTo(*kernel, other,
                                               OperationEquivalence::IgnoreLocations))
        return other.getSymNameAttr();
    }
    kernel->setSymName((stringifyEnum(kernel->getKind()) + "_" + Twine(count++)).str());
    candidates.push_back(kernel.release());
    OpBuilder(firstEntry).insert(candidates.back());
    return candidates.back().getSymNameAttr();
  }

private:
  Operation *firstEntry;
  std::map<size_t, SmallVector<KernelOp, 1>> known;
  int64_t count = 0;
};

/// The locations of all the ops that a group stands for.
Location locationOf(const Group &group) {
  llvm::SetVector<Location> origins;
  for (const Statement &statement : group.statements) {
    statement.forEachNode([&](const ExprNode &node) {
      if (node.origin)
        origins.insert(node.origin);
    });
    origins.insert(statement.origin);
  }
  return FusedLoc::get(origins.front().getContext(), origins.getArrayRef());
}

class EntryWriter {
public:
  EntryWriter(graph::EntryOp source, KernelTable &kernels)
      : kernels(kernels), facts(graph::targetOf(source)), b(source.getLoc(), source),
        entry(
            EntryOp::create(b, source.getSymName(), IntegerAttr(), IntegerAttr(), IntegerAttr())) {
    entry.getRegion().emplaceBlock();
  }

  void writePartitions(const std::deque<EntryScheduler::Partition> &partitions) {
    bool backward = false;
    PartitionOp unfinished;
    for (const auto &[schedule, last] : partitions) {
      graph::CutOp end = last;
      bool pauses = !end || !end.getForHost();
      // The work around a host call may turn out to be only views.
      if (!schedule.steps().empty() || (pauses && !unfinished)) {
        b.setInsertionPointToEnd(entry.getBody());
        unfinished = PartitionOp::create(b, entry.getLoc(), backward, StringAttr(), IntegerAttr());
        if (!firstPartition)
          firstPartition = unfinished;
        write(schedule, unfinished.getRegion());
      }
      if (end && pauses) {
        std::exchange(unfinished, nullptr).setCutAttr(end.getNameAttr());
        backward |= end.isYieldPoint();
      }
    }
  }

private:
  /// Buffers are named once, at the top of the entry.
  ImplicitLocOpBuilder atTop() { return {entry.getLoc(), firstPartition}; }

  Value allocate(int64_t bytes) {
    ImplicitLocOpBuilder top = atTop();
    return AllocOp::create(top, b.getType<BufferType>(), bytes, ArenaAttr(), IntegerAttr());
  }

  Value offset(Value base, const Dim &bytes, Value index = {}) {
    return bytes == 0 ? base : OffsetOp::create(b, base.getType(), base, ShapeRef(bytes), index);
  }

  Value address(Buffer *buffer, const Dim &elements = 0) {
    int64_t width = graph::byteWidth(buffer->element);
    Value base = addresses.lookup(buffer);
    ImplicitLocOpBuilder top = atTop();
    if (buffer->kind == Buffer::Kind::Slice)
      base = offset(address(buffer->stacked), product(buffer->shape) * width,
                    indices.at(buffer->loop));
    else if (!base && buffer->kind == Buffer::Kind::Slot)
      base = SlotOp::create(top, b.getType<BufferType>(), buffer->slot, buffer->name.getValue());
    else if (!base && buffer->kind == Buffer::Kind::Constant)
      base = ConstantOp::create(top, b.getType<BufferType>(), buffer->contents);
    else if (!base)
      base = allocate(graph::maxElements(buffer->shape) * width);
    addresses[buffer] = base;
    return offset(base, elements * width);
  }

  void launch(WrittenKernel written) {
    b.setLoc(written.kernel->getLoc());
    SmallVector<Value> buffers;
    for (const KernelArgument &argument : written.arguments)
      buffers.push_back(address(argument.buffer, argument.offset));
    if (written.workspaceBytes > 0)
      buffers.push_back(allocate(written.workspaceBytes));
    LaunchOp::create(b, kernels.nameOf(std::move(written.kernel)).getValue(), buffers);
  }

  void control(const Step &step) {
    b.setLoc(step.op->getLoc());
    SmallVector<Value> buffers;
    for (const Expr &load : llvm::concat<const Expr>(step.operands, step.results))
      buffers.push_back(address(load->buffer, load->place.offset));
    if (auto check = dyn_cast<graph::CheckOp>(step.op)) {
      CheckOp::create(b, buffers[0], buffers[1], check.getMessage())
          ->setDiscardableAttrs(check->getDiscardableAttrDictionary());
    } else if (auto binding = dyn_cast<graph::BindOp>(step.op)) {
      BindOp::create(b, binding.getDimension(), buffers[0])
          ->setDiscardableAttrs(binding->getDiscardableAttrDictionary());
    } else if (isa<graph::HostOp>(step.op)) {
      SmallVector<Type> types(step.op->getOperandTypes());
      llvm::append_range(types, step.op->getResultTypes());
      NamedAttrList attributes(step.op->getAttrDictionary());
      attributes.set("types", b.getTypeArrayAttr(types));
      HostOp::create(b, TypeRange(), buffers, attributes.getAttrs());
    } else if (auto loop = dyn_cast<graph::LoopOp>(step.op)) {
      Region &body = LoopOp::create(b, loop.getTripCount(), loop.getReverse()).getRegion();
      indices[&step] = body.emplaceBlock().addArgument(b.getI64Type(), b.getLoc());
      write(step.bodies.front(), body);
    } else if (auto tiles = dyn_cast<graph::TilesOp>(step.op)) {
      auto written = TilesOp::create(b, tiles.getIndices(), tiles.getCounts(),
                                     tiles.getParallel() && facts.hasWorkers);
      write(step.bodies.front(), written.getRegion());
    } else {
      auto branch = IfOp::create(b, buffers[0]);
      write(step.bodies.front(), branch.getThenRegion());
      write(step.bodies.back(), branch.getElseRegion());
    }
  }

  void write(const Schedule &schedule, Region &region) {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToEnd(region.empty() ? &region.emplaceBlock() : &region.front());
    for (const std::unique_ptr<Step> &step : schedule.steps()) {
      if (step->group)
        launch(writeKernel(*step->group, locationOf(*step->group), facts));
      else if (step->whole)
        launch(writeKernel(*step->whole));
      else
        control(*step);
    }
  }

  KernelTable &kernels;
  TargetFacts facts;
  ImplicitLocOpBuilder b;
  EntryOp entry;
  PartitionOp firstPartition;
  DenseMap<Buffer *, Value> addresses;
  DenseMap<const Step *, Value> indices;
};

struct Fuse : impl::FuseBase<Fuse> {
  void runOnOperation() override {
    auto entries = llvm::to_vector(getOperation().getOps<graph::EntryOp>());
    if (entries.empty())
      return;
    KernelTable kernels(entries.front());
    for (graph::EntryOp entry : entries) {
      auto rewrite = [&] {
        EntryScheduler scheduler(entry);
        EntryWriter(entry, kernels).writePartitions(scheduler.partitions());
      };
      if (failed(graph::reportErrors(entry, rewrite)))
        return signalPassFailure();
    }
    for (graph::EntryOp entry : entries)
      entry.erase();
    for (EntryOp entry : llvm::to_vector(getOperation().getOps<EntryOp>()))
      entry->moveBefore(getOperation().getBody(), getOperation().getBody()->end());
  }
};

} // namespace

void registerDialects(DialectRegistry &registry) { Fuse().getDependentDialects(registry); }

} // namespace gradc::plan
