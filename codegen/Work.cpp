#include "codegen/Work.h"

#include "codegen/KernelPasses.h"

using namespace mlir;

namespace gradc::codegen {
namespace {

class Estimator {
public:
  Estimator(ModuleOp plan, const Interface &interface) : interface(interface) {
    for (auto kernel : plan.getOps<plan::KernelOp>())
      kernels[kernel.getSymName()] = ofKernel(kernel);
  }

  Work of(Operation *op) const {
    Work total;
    op->walk([&](plan::LaunchOp launch) {
      double times = 1;
      for (Operation *outer = launch; (outer = outer->getParentOfType<plan::TilesOp>());)
        times *= count(cast<plan::TilesOp>(outer).getCounts());
      for (Operation *outer = launch; (outer = outer->getParentOfType<plan::LoopOp>());)
        times *= count(cast<plan::LoopOp>(outer).getTripCount());
      Work once = kernels.lookup(launch.getKernel());
      total.flops += times * once.flops;
      total.bytes += times * once.bytes;
    });
    return total;
  }

private:
  double valueOf(const Dim &dim) const {
    return static_cast<double>(dim.evaluate([&](const graph::DimAtom &symbol) {
      return interface.isTileIndex(symbol.name) ? 0 : symbol.upper;
    }));
  }

  double count(ShapeRef extents) const {
    double product = 1;
    for (const Dim &extent : extents)
      product *= std::max(valueOf(extent), 0.0);
    return product;
  }

  /// Windows overlap, so a view may have fewer elements than points.
  double distinctElements(plan::ViewAttr view) const {
    double span = 1;
    for (auto [extent, stride] : llvm::zip(view.getExtents(), view.getStrides()))
      span += std::abs(valueOf(stride)) * (count(extent) - 1);
    return std::max(std::min(span, count(view.getExtents())), 0.0);
  }

  Work ofKernel(plan::KernelOp kernel) const {
    Work work;
    DenseSet<std::pair<Value, unsigned>> counted;
    for (KernelPass &pass : passesOf(kernel)) {
      double points = pass.perRow ? count(kernel.getParallel()) : count(loopsOf(kernel));
      auto touch = [&](Value memref, bool written) {
        if (counted.insert({memref, written}).second)
          work.bytes += std::min(distinctElements(plan::viewOf(memref)), points) *
                        static_cast<double>(graph::byteWidth(graph::elementOf(memref)));
      };
      for (const Access &access : pass.accesses)
        if (!access.isLocal())
          touch(access.memref, access.written);
      for (Operation &op : pass.op.getBody()->without_terminator()) {
        for (Value operand : op.getOperands())
          if (isa<MemRefType>(operand.getType()))
            touch(operand, op.getNumResults() == 0);
        if (op.getNumResults() == 1 && isa<FloatType>(op.getResult(0).getType()) &&
            op.getNumOperands() > 0 && op.getOperand(0).getType() == op.getResult(0).getType())
          work.flops += points;
      }
    }
    return work;
  }

  const Interface &interface;
  DenseMap<StringRef, Work> kernels;
};

} // namespace

std::vector<Work> estimateWork(ModuleOp plan, const Interface &interface) {
  Estimator estimator(plan, interface);
  std::vector<Work> work;
  for (Operation *launch : interface.launches.keys())
    work.push_back(estimator.of(launch));
  return work;
}

} // namespace gradc::codegen
