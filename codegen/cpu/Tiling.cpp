#include "codegen/cpu/Tiling.h"

#include "codegen/cpu/Loops.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace gradc::codegen::cpu {
namespace {

/// Each row of a tile takes an address register.
constexpr int64_t maxRows = 8;
constexpr int64_t maxVectors = 4;
/// Enough for whole cache lines where A runs along m.
constexpr int64_t stripRows = 48;

int64_t ceilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

int64_t countOf(ShapeRef loops, AxesRef which) {
  return std::max<int64_t>(graph::maxElements(graph::extentsAt(loops, which)), 1);
}

Factor factorOf(const KernelPass &pass, int side) {
  const Access &access = pass.accesses[side];
  Value element = pass.op->getRegion(0).getArgument(side);
  return {access,
          {graph::elementOf(access.memref),
           llvm::any_of(element.getUsers(), llvm::IsaPred<arith::TruncFOp>)}};
}

/// Only packing dequantises, and it takes neighbouring rows and columns.
bool canBeRead(const Tiling &tiling) {
  plan::DequantizedOp view = tiling.b.quantized();
  const Dim &alongN = tiling.b.strides[tiling.n];
  return !tiling.a.quantized() &&
         (!view || alongN == 1 || alongN == view.getQuantization().getColumns());
}

/// Sorts the loops into their parts, given that vectors run along `n` of `b`.
Tiling assignLoops(ShapeRef loops, int64_t parallel, const Factor &a, const Factor &b, int64_t n) {
  Tiling tiling{.a = a, .b = b, .n = n};
  for (int64_t loop = 0; loop < std::ssize(loops); ++loop) {
    if (loop >= parallel)
      tiling.k.push_back(loop);
    else if (loop != n)
      (b.strides[loop] == 0 ? tiling.m : tiling.batch).push_back(loop);
  }
  return tiling;
}

/// Picks the tile with the fewest cycles for one step of k over all of m and n, and returns them.
double chooseTile(Tiling &tiling, int64_t m, int64_t n, const Target &target) {
  constexpr double latency = 4;
  constexpr double unitsPerCycle = 2;
  double best = INFINITY;
  for (int64_t vectors = 1; vectors <= maxVectors; ++vectors) {
    int64_t most = std::min((target.vectorRegisters - vectors - 1) / vectors, maxRows);
    for (int64_t rows = 1; rows <= most; ++rows) {
      auto products = static_cast<double>(rows * vectors);
      auto loads = static_cast<double>(rows + vectors);
      // Loads are never quite free: the panel comes from the second cache.
      double step =
          std::max({products / unitsPerCycle, loads / unitsPerCycle, latency}) + loads / 4;
      double cycles =
          step * static_cast<double>(ceilDiv(m, rows) * ceilDiv(n, vectors * tiling.lanes));
      if (cycles <= best) {
        best = cycles;
        tiling.rows = rows;
        tiling.vectors = vectors;
      }
    }
  }
  return best;
}

/// Whether each tile's rows lie in one run of m.
bool canPackA(const Tiling &tiling, ShapeRef loops) {
  return tiling.m.size() == 1 ||
         (!tiling.m.empty() && exactDiv(loops[tiling.m.back()], tiling.rows));
}

bool hasPairsInPlace(const Tiling &tiling, ShapeRef loops) {
  return tiling.a.encoding.stored.isBF16() && tiling.a.strides[tiling.k.back()] == 1 &&
         (tiling.k.size() == 1 || exactDiv(loops[tiling.k.back()], 2));
}

/// Takes matrix registers if that needs fewer cycles than `cycles`, and returns the fewer.
double chooseMatrices(Tiling &tiling, ShapeRef loops, double cycles) {
  constexpr int64_t side = 32, columnsPerPacking = 768;
  // For a tile: one turn of its four products, the packing of A for that, and storing the sums.
  constexpr int64_t turn = 90, copying = 50, transposing = 250, storing = 200;
  Tiling own = tiling;
  own.inMatrices = true;
  own.terms = own.vectors = 2;
  own.rows = side;
  int64_t n = countOf(loops, own.n);
  int64_t turns = ceilDiv(countOf(own.stepsOf(loops), own.k), own.lanes);
  bool copies = own.a.strides[own.k.back()] == 1;
  if (!copies && (own.m.empty() || own.a.strides[own.m.back()] != 1 || !canPackA(own, loops)))
    return cycles;
  double ownCycles =
      static_cast<double>(ceilDiv(countOf(loops, own.m), side)) *
      static_cast<double>(ceilDiv(n, side) * (turns * turn + storing) +
                          ceilDiv(n, columnsPerPacking) * turns * (copies ? copying : transposing));
  if (ownCycles < cycles)
    tiling = own;
  return std::min(cycles, ownCycles);
}

/// Completes the choices that depend on which loop is n, and estimates the cycles in all.
double estimate(Tiling &tiling, ShapeRef loops, ArrayRef<KernelPass> epilogue,
                const Target &target) {
  constexpr double singleElement = 2;
  int64_t m = countOf(loops, tiling.m);
  int64_t n = countOf(loops, tiling.n);
  auto k = static_cast<double>(countOf(loops, tiling.k));
  double cycles = k * chooseTile(tiling, m, n, target);
  bool inPlace = hasPairsInPlace(tiling, loops);
  if (target.multipliesPairs && tiling.a.encoding.isBfloat16() && tiling.b.encoding.isBfloat16() &&
      (inPlace || canPackA(tiling, loops))) {
    tiling.terms = 2;
    cycles /= 2;
  }
  // Such an A is converted element by element, and again for each block of B.
  if ((tiling.terms == 2
           ? !inPlace
           : tiling.a.encoding.stored != tiling.element || tiling.a.encoding.rounded) &&
      (tiling.m.empty() || tiling.a.strides[tiling.m.back()] != 1))
    cycles *= 1.5;
  if (target.multipliesMatrices && tiling.a.encoding.isBfloat16() && tiling.b.encoding.isBfloat16())
    cycles = chooseMatrices(tiling, loops, cycles);

  const Dim &alongN = tiling.b.strides[tiling.n];
  tiling.transposesB = alongN != 0 && alongN != 1 && tiling.b.strides[tiling.k.back()] == 1 &&
                       (loops[tiling.k.back()].upper() * 4 >= tiling.lanes || tiling.b.quantized());
  double packing = tiling.transposesB ? 4 : 2;
  bool gathers = alongN != 0 && alongN != 1 && !tiling.transposesB;
  cycles += k * static_cast<double>(n) *
            (gathers ? singleElement : packing / static_cast<double>(tiling.lanes));

  for (const KernelPass &pass : epilogue) {
    cycles += static_cast<double>(pass.cost() * m * ceilDiv(n, tiling.lanes));
    for (const Access &access : pass.accesses)
      if (!access.isLocal() && access.strides[tiling.n] != 0 && access.strides[tiling.n] != 1)
        cycles += 2 * singleElement * static_cast<double>(m * n);
  }
  return cycles * static_cast<double>(countOf(loops, tiling.batch));
}

void chooseBlocks(Tiling &tiling, ShapeRef loops, const Target &target) {
  int64_t bytes = graph::byteWidth(tiling.element);
  int64_t k = countOf(tiling.stepsOf(loops), tiling.k);
  int64_t m = countOf(loops, tiling.m);
  int64_t n = countOf(loops, tiling.n);
  const Dim &alongK = tiling.a.strides[tiling.k.back()];
  if (tiling.terms == 2)
    tiling.packsA = tiling.inMatrices || !hasPairsInPlace(tiling, loops);
  else
    tiling.packsA = canPackA(tiling, loops) && tiling.a.strides[tiling.m.back()] == 1 &&
                    alongK != 1 && (n > 2 * tiling.panelWidth() || alongK.upper() > 2 * stripRows);
  tiling.listsSteps = !tiling.packsA && (tiling.k.size() > 1 || alongK != 1);

  // Every panel reads the packed strips again, so they should stay in the nearest cache.
  int64_t maxDepth = tiling.packsA && tiling.terms == 1
                         ? target.nearCacheBytes * 3 / 4 / (stripRows * bytes)
                         : target.cacheBytes / 2048;
  int64_t blockBytes = target.cacheBytes * 3 / 8;
  if (tiling.inMatrices) {
    maxDepth = target.nearCacheBytes / (tiling.rows * bytes);
    // Each processor that has them has twice the cache.
    blockBytes *= 2;
  }
  // One somewhat deeper block is cheaper than two with partial sums between them.
  tiling.depth =
      k <= maxDepth * 3 / 2 ? k : ceilDiv(k, ceilDiv(k, maxDepth) * tiling.lanes) * tiling.lanes;
  tiling.blockPanels = std::clamp<int64_t>(
      blockBytes / (std::max(tiling.depth, maxDepth / 2) * tiling.panelWidth() * bytes), 1,
      ceilDiv(n, tiling.panelWidth()));

  tiling.groupTiles =
      std::min(ceilDiv(m, tiling.rows), (tiling.packsA ? stripRows : stripRows / 2) / tiling.rows);
  // A wide strip is copied in whole vectors.
  bool isOneRun = tiling.m.size() == 1 && tiling.a.strides[tiling.m.back()] == 1;
  tiling.stripWidth = isOneRun ? tiling.groupRows() : tiling.rows;
  if (k > tiling.depth)
    tiling.blockGroups =
        std::min(ceilDiv(m, tiling.groupRows()),
                 ceilDiv(2 * target.cacheBytes, tiling.blockWidth() * tiling.groupRows() * bytes));
  tiling.epilogueWidth =
      VectorLoop::widthFor(loops[tiling.n], tiling.lanes, tiling.vectors % 2 == 0 ? 2 : 1);
  // Each worker reads all of the operand that is not shared out, and A is the slower one to pack.
  tiling.sharesRows = tiling.packsA ? 4 * m >= n : m >= 2 * n;
}

} // namespace

std::optional<Tiling> Tiling::choose(ShapeRef loops, int64_t parallel, ArrayRef<KernelPass> passes,
                                     const Target &target) {
  ArrayRef<Access> accesses = passes.front().accesses;
  if (llvm::count_if(accesses, [](const Access &access) { return !access.isLocal(); }) != 2)
    return std::nullopt;
  Type element = graph::elementOf(accesses.back().memref);
  std::optional<Tiling> best;
  double fewest = INFINITY;
  for (int64_t n = 0; n < parallel; ++n) {
    for (int side : {0, 1}) {
      if (accesses[side].strides[n] != 0)
        continue;
      Tiling tiling = assignLoops(loops, parallel, factorOf(passes.front(), side),
                                  factorOf(passes.front(), 1 - side), n);
      if (!canBeRead(tiling))
        continue;
      tiling.element = element;
      tiling.lanes = target.vectorBytes / graph::byteWidth(element);
      if (double cycles = estimate(tiling, loops, passes.drop_front(), target); cycles <= fewest) {
        fewest = cycles;
        best = tiling;
      }
    }
  }
  if (!best)
    return best;
  chooseBlocks(*best, loops, target);
  for (const KernelPass &pass : passes)
    for (const Access &access : pass.accesses)
      best->fetchesAhead |=
          target.steersCaches && !access.isLocal() && isWorthFetching(access, loops);
  return best;
}

Shape Tiling::stepsOf(ShapeRef loops) const {
  Shape steps(loops);
  steps[k.back()] = graph::ceilDiv(steps[k.back()], terms);
  return steps;
}

bool isWorthFetching(const Access &access, ShapeRef loops) {
  constexpr int64_t smallBytes = int64_t{128} * 1024;
  int64_t bytes = graph::byteWidth(graph::elementOf(access.memref));
  for (auto [extent, stride] : llvm::zip(loops, access.strides))
    if (stride != 0)
      bytes = std::min(bytes, smallBytes + 1) * std::min(extent.upper(), smallBytes);
  return bytes > smallBytes;
}

} // namespace gradc::codegen::cpu
