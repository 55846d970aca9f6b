#include "codegen/Work.h"

#include "codegen/KernelPasses.h"

using namespace mlir;

namespace gradc::codegen {
namespace {

class Estimator {
public:
  Estimator(ModuleOp plan, const Interface &interface, bool withLeastComputed)
      : interface(interface), withLeastComputed(withLeastComputed) {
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
      total.runs += times;
    });
    return total;
  }

private:
  double valueOf(const Dim &dim) const {
    return static_cast<double>(dim.evaluate([&](const graph::DimAtom &symbol) {
      return interface.isTileIndex(symbol) || (withLeastComputed && symbol.isComputed())
                 ? symbol.lower
                 : symbol.upper;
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

  double bytesOf(Value memref) const {
    return distinctElements(plan::viewOf(memref)) *
           static_cast<double>(graph::byteWidth(graph::elementOf(memref)));
  }

  /// Each operand counts once. What a library does with its workspace is not known.
  Work ofWholeOp(Operation *op, double points) const {
    Work work;
    ValueRange operands = op->getOperands();
    for (Value memref : isa<plan::ConvolutionOp>(op) ? operands.take_front(3) : operands)
      work.bytes += bytesOf(memref);
    if (isa<plan::ProductOp, plan::ConvolutionOp>(op))
      work.flops = 2 * points;
    if (auto product = dyn_cast<plan::ProductOp>(op);
        product && (product.getAdds() || product.getAccumulates()))
      work.bytes += bytesOf(operands.back());
    if (auto part = dyn_cast<plan::AttentionPartOp>(op); part && !part.getReads().empty()) {
      // The products over the width of a key and over that of a value, by plan::AttentionPart.
      constexpr std::pair<double, double> products[] = {{0, 0}, {1, 1}, {2, 1}, {2, 2}};
      auto [ofKeys, ofValues] = products[static_cast<size_t>(part.getPart())];
      auto width = [&](size_t i) { return valueOf(plan::viewOf(operands[i]).getExtents().back()); };
      work.flops = 2 * points * ((ofKeys * width(1)) + (ofValues * width(2)));
    }
    return work;
  }

  Work ofKernel(plan::KernelOp kernel) const {
    Work work;
    for (Operation &op : *kernel.getBody())
      if (!isa<linalg::GenericOp, plan::LocalOp>(op))
        work = ofWholeOp(&op, count(loopsOf(kernel)));
    DenseSet<std::pair<Value, unsigned>> counted;
    for (KernelPass &pass : passesOf(kernel)) {
      double points = pass.perRow ? count(kernel.getParallel()) : count(loopsOf(kernel));
      auto touch = [&](Value memref, bool written) {
        if (counted.insert({memref, written}).second)
          work.bytes += std::min(distinctElements(plan::viewOf(memref)), points) *
                        static_cast<double>(graph::byteWidth(graph::elementOf(memref)));
      };
      for (const Access &access : pass.accesses)
        if (!access.isLocal() && !access.quantized())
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
  bool withLeastComputed;
  DenseMap<StringRef, Work> kernels;
};

/// The computed dimensions that decide how much a launch does, with their bounds.
llvm::StringMap<int64_t> computedIn(Operation *op, const SymbolTable &kernels,
                                    const Interface &interface) {
  llvm::StringMap<int64_t> names;
  auto add = [&](ShapeRef dims) {
    for (const Dim &dim : dims)
      dim.forEachSymbol([&](const graph::DimAtom &symbol) {
        if (symbol.isComputed() && !interface.isTileIndex(symbol))
          names[symbol.name] = symbol.upper;
      });
  };
  op->walk([&](plan::LaunchOp launch) {
    add(loopsOf(kernels.lookup<plan::KernelOp>(launch.getKernel())));
    for (Operation *outer = launch; (outer = outer->getParentOfType<plan::TilesOp>());)
      add(cast<plan::TilesOp>(outer).getCounts());
  });
  return names;
}

} // namespace

std::vector<LaunchWork> estimateWork(ModuleOp plan, const Interface &interface) {
  Estimator most(plan, interface, false);
  std::optional<Estimator> least;
  SymbolTable kernels(plan);
  std::vector<LaunchWork> all;
  for (Operation *launch : interface.launches.keys()) {
    LaunchWork &work = all.emplace_back(LaunchWork{most.of(launch)});
    llvm::StringMap<int64_t> names = computedIn(launch, kernels, interface);
    auto found = llvm::find_if(interface.computed, [&](const graph::DimAtom &symbol) {
      return names.contains(symbol.name);
    });
    work.isBound = names.size() > (found == interface.computed.end() ? 0 : 1);
    if (names.empty() || work.isBound)
      continue;
    if (!least)
      least.emplace(plan, interface, true);
    work.extent = found - interface.computed.begin();
    work.largestExtent = names.lookup(found->name);
    work.least = least->of(launch);
  }
  return all;
}

} // namespace gradc::codegen
