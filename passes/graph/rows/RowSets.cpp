#include "passes/graph/rows/RowSets.h"

#include "dialects/graph/Rearranging.h"

using namespace mlir;

namespace gradc::graph {
namespace {

/// Beyond these all rows are computed, which bounds the analysis and the prologue.
constexpr size_t mostSeeds = 16, mostSets = 64;

/// A bool for each row: whether any of its elements is true.
Tensor anyInRows(Tensor flags, const Placement &placement) {
  Tensor rows = placement.toRows(flags);
  return rows.reduce(Combiner::Max, otherAxes(0, rows.rank()));
}

SmallVector<size_t, 2> merged(ArrayRef<size_t> a, ArrayRef<size_t> b) {
  SmallVector<size_t, 2> both;
  std::ranges::set_union(a, b, std::back_inserter(both));
  return both;
}

} // namespace

const RowSet *RowSets::where(Value mask, bool holds, const Placement &placement,
                             const RowSet *within) {
  Shape shape = shapeOf(mask);
  // Within a transformer, a narrower set would only be packed anew for one op.
  if (!early.isKnown(mask) || (within && !within->masks.empty()) || product(shape).lower() < 1)
    return within;
  bool byRow = false;
  for (int64_t axis : allAxes(std::ssize(shape))) {
    if (!variesAlong(mask, axis))
      continue;
    if (!placement.carries(axis))
      return within;
    // A weight for each sample is seldom zero.
    byRow |= axis == placement.coordinates.back().axis;
  }
  if (!byRow)
    return within;
  auto build = [=, this] {
    Tensor flags = early.hoisted(mask)
                       .slice(placement.compact(shape), Shape(shape.size()), Axes(shape.size(), 1))
                       .convert(early.b.getI1Type());
    return anyInRows(holds ? flags : ~flags, placement) & maskOf(within, placement.domain);
  };
  const RowSet *rows = only({{mask.getAsOpaquePointer(), holds ? this : nullptr, within},
                             placement,
                             true,
                             within ? mostOfSeeds(*within) : INT32_MAX,
                             build});
  return rows ? rows : within;
}

const RowSet *RowSets::slicedBy(SliceOp op, const Placement &ofInput, const RowSet *within,
                                const Placement &ofResult) {
  Shape whole = ofInput.compact(shapeOf(op.getInput()));
  Shape part = ofInput.compact(shapeOf(op));
  auto build = [=, this]() mutable {
    Tensor taken = early.b.splat(part, 1, early.b.getI1Type());
    if (within) {
      Shape compact = ofResult.compact(shapeOf(op));
      Shape rows = ofResult.rowShape(compact);
      rows.insert(rows.begin(), product(ofResult.domain));
      taken = ofResult.fromRows(maskOf(within, ofResult.domain).broadcast(rows, 0), compact);
      for (int64_t axis : allAxes(taken.rank()))
        if (!ofInput.carries(axis) && std::exchange(compact[axis], 1) != 1)
          taken = taken.reduce(Combiner::Max, axis).reshape(compact);
    }
    Shape starts(op.getStarts());
    for (int64_t axis : allAxes(taken.rank()))
      starts[axis] = ofInput.carries(axis) ? starts[axis] : 0;
    return anyInRows(taken.broadcastTo(part).pad(whole, starts, op.getSteps()), ofInput);
  };
  if (namesComputed(op))
    return nullptr;
  return only({{op.getOperation(), within}, ofInput, within != nullptr, maxElements(part), build});
}

const RowSet *RowSets::gatheredBy(GatherOp op, const Placement &ofInput) {
  // Only the axes of the result along which the row changes are gone through.
  SmallVector<Value> indices;
  Axes axes;
  Shape table;
  Shape lookups(rankOf(op), 1);
  auto index = op.getIndices().begin();
  for (auto [axis, source] : llvm::enumerate(op.getAxes())) {
    Value own = source < 0 ? *index++ : Value();
    if (!ofInput.carries(static_cast<int64_t>(axis)))
      continue;
    if (own && !early.isKnown(own))
      return nullptr;
    if (own)
      indices.push_back(own);
    axes.push_back(source);
    table.push_back(shapeOf(op.getInput())[axis]);
  }
  for (auto [axis, extent] : llvm::enumerate(shapeOf(op)))
    if (llvm::is_contained(axes, axis) || variesAlong(indices, static_cast<int64_t>(axis)))
      lookups[axis] = extent;
  if (indices.empty() || product(shapeOf(op)).lower() < 1)
    return nullptr;
  auto build = [=, this]() mutable {
    Builder &b = early.b;
    Tensors places = llvm::map_to_vector(indices, [&](Value own) {
      return early.hoisted(own).slice(lookups, Shape(lookups.size()), Axes(lookups.size(), 1));
    });
    Tensor taken = b.splat(table, 0, b.getI1Type())
                       .scatter(Combiner::Max, b.splat(lookups, 1, b.getI1Type()), places, axes);
    return anyInRows(taken.reshape(ofInput.compact(shapeOf(op.getInput()))), ofInput);
  };
  return only({{op.getOperation()}, ofInput, false, maxElements(lookups), build});
}

const RowSet *RowSets::keysFor(AttentionOp op, const RowSet *queries) {
  std::optional<Visibility> visibility = Visibility::of(op, early);
  if (!visibility)
    return nullptr;
  size_t mask = llvm::find(masks, *visibility) - masks.begin();
  if (mask == masks.size())
    masks.push_back(*visibility);
  Placement ofKeys = tokensIn(op.getKey());
  Shape domain = tokensIn(op.getQuery()).domain;
  if (domain == ofKeys.domain)
    return queries ? intern({domain, queries->seeds, merged(queries->masks, mask)}) : nullptr;
  return only({{&masks[mask], queries}, ofKeys, true, INT32_MAX, [=, this] {
                 return masks[mask].seenBy(maskOf(queries, domain));
               }});
}

const RowSet *RowSets::either(const RowSet *a, const RowSet *b) {
  return a && b ? intern({a->domain, merged(a->seeds, b->seeds), merged(a->masks, b->masks)})
                : nullptr;
}

const RowSet *RowSets::only(Seed seed) {
  size_t index =
      llvm::find_if(seeds,
                    [&](const Seed &other) {
                      return other.recipe == seed.recipe && other.placement == seed.placement;
                    }) -
      seeds.begin();
  if (index < seeds.size())
    return intern({seed.placement.domain, {index}, {}});
  seeds.push_back(std::move(seed));
  const RowSet *rows = intern({seeds.back().placement.domain, {index}, {}});
  if (!rows)
    seeds.pop_back();
  return rows;
}

int64_t RowSets::mostOfSeeds(const RowSet &rows) const {
  int64_t most = 0;
  for (size_t seed : rows.seeds)
    most += seeds[seed].most;
  return std::min(most, maxElements(rows.domain));
}

const RowSet *RowSets::intern(RowSet rows) {
  if (auto found = llvm::find(sets, rows); found != sets.end())
    return &*found;
  // Slices that cover most rows, as a shift or a split into windows does, would save nothing.
  bool pays = llvm::any_of(rows.seeds, [&](size_t seed) { return seeds[seed].followsData; }) ||
              2 * mostOfSeeds(rows) < maxElements(rows.domain);
  if (!pays || rows.seeds.size() > mostSeeds || sets.size() == mostSets ||
      maxElements(rows.domain) > INT32_MAX)
    return nullptr;
  return &sets.emplace_back(std::move(rows));
}

/// For each sample, the first of three guesses whose rows see no others: the seeds and what they
/// see, then the seeds and all keys that are not masked, and then every row.
Tensor RowSets::closureOf(Tensor seeded, ArrayRef<size_t> through) {
  auto withSeen = [&](Tensor rows) {
    Tensor all = rows;
    for (size_t mask : through)
      all = all | masks[mask].seenBy(rows);
    return all;
  };
  Tensor near = withSeen(seeded);
  if (llvm::all_of(through, [&](size_t mask) { return masks[mask].isSameForAllQueries(); }))
    return near;
  Tensor unmasked = seeded;
  for (size_t mask : through)
    unmasked = unmasked | masks[mask].open();
  Dim samples = masks[through.front()].sampleCount();
  Shape bySample = {samples, floorDiv(seeded.extent(0), samples)};
  auto isClosed = [&](Tensor rows) {
    Tensor same = equal(withSeen(rows), rows).reshape(bySample);
    return same.reduce(Combiner::Min, 1).unreduce(bySample, 1).reshape(rows.shape());
  };
  return select(isClosed(near), near, unmasked | ~isClosed(unmasked));
}

Tensor RowSets::maskOf(const RowSet *rows, ShapeRef domain) {
  if (!rows)
    return early.b.splat(product(domain), 1, early.b.getI1Type());
  if (Tensor known = builtMasks.lookup(rows))
    return known;
  Tensor mask;
  for (size_t index : rows->seeds) {
    Seed &seed = seeds[index];
    seed.built = seed.built ? seed.built : seed.build();
    mask = mask ? mask | seed.built : seed.built;
  }
  mask = rows->masks.empty() ? mask : closureOf(mask, rows->masks);
  return builtMasks[rows] = mask;
}

RowList RowSets::listOf(const RowSet *rows, ShapeRef domain) {
  if (!rows)
    return {early.b.iota(product(domain), 0), early.b.iota(product(domain), 0)};
  if (!lists.contains(rows)) {
    // The rows of a whole transformer have one name, so that entries share their kernels.
    std::string name = rows->masks.empty() ? "rows" : "tokens";
    auto alike = llvm::count_if(lists.keys(), [&](const RowSet *other) {
      return other->masks.empty() == rows->masks.empty();
    });
    RowList list = listRows(maskOf(rows, domain), alike == 0 ? name : name + std::to_string(alike),
                            rows->masks.empty() ? mostOfSeeds(*rows) : INT64_MAX);
    lists[rows] = list;
  }
  return lists.at(rows);
}

} // namespace gradc::graph
