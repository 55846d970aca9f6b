// Decides whether one more statement joins a group.
//
// The two may loop differently, for example across a reshape or a transpose. A buffer that both
// touch suggests how their loops correspond. The result is then checked place by place, so a wrong
// suggestion costs a fusion and never a wrong answer.
#include "passes/plan/fusion/Group.h"

using namespace mlir;

namespace gradc::plan {
namespace {

/// Beyond this a kernel runs out of registers, and merging would take quadratic time.
constexpr size_t maxStatements = 16;

/// A loop of the merged group, as a part of a loop on each side: index += part * scale.
struct SharedLoop {
  Dim extent;
  int64_t hostLoop, guestLoop;
  Dim hostScale, guestScale;
};

/// Cuts two lists of loops, innermost first, at each other's boundaries.
bool pairLoops(const Group &host, AxesRef hostLoops, const Group &guest, AxesRef guestLoops,
               SmallVectorImpl<SharedLoop> &shared) {
  Dim hostScale = 1;
  Dim guestScale = 1;
  while (!hostLoops.empty() && !guestLoops.empty()) {
    std::optional<Dim> hostRest = exactDiv(host.extents[hostLoops[0]], hostScale);
    std::optional<Dim> guestRest = exactDiv(guest.extents[guestLoops[0]], guestScale);
    if (!hostRest || !guestRest)
      return false;
    Dim extent = exactDiv(*hostRest, *guestRest) ? *guestRest : *hostRest;
    if (!exactDiv(*guestRest, extent))
      return false;
    shared.push_back({extent, hostLoops[0], guestLoops[0], hostScale, guestScale});
    hostScale = extent == *hostRest ? Dim(1) : hostScale * extent;
    guestScale = extent == *guestRest ? Dim(1) : guestScale * extent;
    hostLoops = hostLoops.drop_front(extent == *hostRest);
    guestLoops = guestLoops.drop_front(extent == *guestRest);
  }
  return hostLoops.empty() && guestLoops.empty();
}

/// The loops that move `place`, or those that do not, innermost first.
Axes loopsAlong(const Group &group, const Affine &place, bool moving) {
  Axes order =
      moving ? memoryOrder(place, group.extents) : memoryOrder(group.places(), group.extents);
  llvm::erase_if(order, [&](int64_t loop) { return (place.strides[loop] != 0) != moving; });
  std::ranges::reverse(order);
  return order;
}

/// How each side sees the largest buffer that connects them.
struct Anchor {
  Affine host, guest;
  int64_t elements = -1;
  /// Both only read it.
  bool sibling = false;
};

Anchor findAnchor(const Group &host, const Group &guest) {
  Anchor best;
  if (host.extents.empty() && guest.extents.empty())
    return {.elements = 1};
  auto consider = [&](const Affine &ours, const ExprNode &theirs, bool sibling) {
    int64_t elements = footprint(theirs.place, guest.extents);
    if (ours.offset == theirs.place.offset && elements > best.elements)
      best = {ours, theirs.place, elements, sibling};
  };
  const Statement &added = guest.statements.front();
  for (const Statement &statement : host.statements)
    added.forEachNode([&](const ExprNode &node) {
      if (node.isLoad() && node.buffer == statement.buffer)
        consider(statement.place, node, false);
    });
  if (best.elements >= 0)
    return best;
  for (const Statement &statement : host.statements)
    statement.forEachNode([&](const ExprNode &ours) {
      added.forEachNode([&](const ExprNode &node) {
        if (node.isLoad() && ours.isLoad() && node.buffer == ours.buffer)
          consider(ours.place, node, true);
      });
    });
  return best;
}

/// Puts both on shared loops, with the guest's statement last. Checks no dependences.
std::optional<Group> align(const Group &host, const Group &guest, const Anchor &anchor) {
  SmallVector<SharedLoop> shared;
  if (!pairLoops(host, loopsAlong(host, anchor.host, true), guest,
                 loopsAlong(guest, anchor.guest, true), shared))
    return std::nullopt;
  Axes hostRest = loopsAlong(host, anchor.host, false);
  Axes guestRest = loopsAlong(guest, anchor.guest, false);
  bool perRow = guestRest.empty() && !hostRest.empty();
  if (perRow) {
    if (guest.reduces() || hostRest.size() != host.loops(true).size())
      return std::nullopt;
    for (int64_t loop : hostRest) {
      if (!host.reduced[loop])
        return std::nullopt;
      shared.push_back({host.extents[loop], loop, -1, 1, 0});
    }
  } else if (!pairLoops(host, hostRest, guest, guestRest, shared)) {
    return std::nullopt;
  }
  std::ranges::reverse(shared);

  Shape extents;
  SmallVector<bool> reduced;
  for (const SharedLoop &loop : shared) {
    bool inHost = host.reduced[loop.hostLoop];
    bool inGuest = loop.guestLoop >= 0 && guest.reduced[loop.guestLoop];
    if (host.reduces() && guest.reduces() && inHost != inGuest)
      return std::nullopt;
    extents.push_back(loop.extent);
    reduced.push_back(inHost || inGuest);
  }
  auto onShared = [&](Group group, int64_t SharedLoop::*index, Dim SharedLoop::*scale) {
    group.relabel(extents, reduced, [&](ShapeRef strides) {
      return llvm::map_to_vector<4>(shared, [&](const SharedLoop &loop) {
        return loop.*index < 0 ? Dim(0) : strides[loop.*index] * loop.*scale;
      });
    });
    return group;
  };
  Group merged = onShared(host, &SharedLoop::hostLoop, &SharedLoop::hostScale);
  merged.statements.push_back(
      onShared(guest, &SharedLoop::guestLoop, &SharedLoop::guestScale).statements.front());
  merged.statements.back().perRow = perRow;
  return merged;
}

/// Whether the last statement depends on the others only at its own point of the loops.
bool isPointwise(const Group &group) {
  const Statement &added = group.statements.back();
  auto onePass = [&](const Statement &earlier) {
    return !group.reduces() || (earlier.perRow && added.perRow && group.kind() != KernelKind::Row);
  };
  bool legal = true;
  for (const Statement &earlier : ArrayRef(group.statements).drop_back()) {
    if (earlier.buffer == added.buffer && added.overwrites)
      return false;
    added.forEachNode([&](const ExprNode &node) {
      if (node.buffer == earlier.buffer)
        legal &= earlier.feeds(node) &&
                 (!added.perRow || earlier.perRow || earlier.kind == Statement::Kind::Reduce);
    });
    // An update in place is safe only within one pass, which loads before it stores.
    earlier.forEachNode([&](const ExprNode &node) {
      if (node.buffer == added.buffer)
        legal &= added.feeds(node) && onePass(earlier);
    });
  }
  return legal;
}

/// Several passes pay if what one parallel point touches stays in cache, and there are enough such
/// points to share between threads.
bool rowsPay(const Group &group, const TargetFacts &facts) {
  int64_t rows = graph::maxElements(graph::extentsAt(group.extents, group.loops(false)));
  int64_t length = graph::maxElements(graph::extentsAt(group.extents, group.loops(true)));
  constexpr int64_t enoughRows = 8;
  constexpr int64_t shortColumn = 64;
  // Work of this many points stays in cache and on one thread, in whatever order it is visited.
  int64_t smallWork = facts.cacheElements() / 8;
  return length <= shortColumn || rows * length <= smallWork ||
         (rows >= enoughRows && group.reducesAlongRows());
}

} // namespace

std::optional<Group> merge(const Group &host, const Group &guest, const TargetFacts &facts) {
  if (host.isSequential() || guest.isSequential() || guest.contraction ||
      (host.contraction && !facts.productsHaveEpilogues) || host.statements.size() >= maxStatements)
    return std::nullopt;
  Anchor anchor = findAnchor(host, guest);
  if (anchor.elements < 0)
    return std::nullopt;
  if (anchor.sibling &&
      (host.reduces() != guest.reduces() || anchor.elements != graph::maxElements(guest.extents)))
    return std::nullopt;

  std::optional<Group> merged = align(host, guest, anchor);
  if (!merged || !isPointwise(*merged))
    return std::nullopt;
  if (merged->contraction ? !merged->statements.back().perRow
                          : merged->kind() == KernelKind::Row && !rowsPay(*merged, facts))
    return std::nullopt;
  merged->simplifyLoops();
  return merged;
}

} // namespace gradc::plan
