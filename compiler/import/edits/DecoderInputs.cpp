// This also has the part of Dimensions that deals with `--empty`.
#include "compiler/import/edits/DecoderInputs.h"

#include "compiler/import/roles/Pattern.h"
#include "compiler/import/roles/Roles.h"

using namespace mlir;
using namespace gradc::graph;

namespace gradc::importer {
namespace {

using Axis = Dimensions::Axis;

bool isNamed(const Axis &axis) { return std::holds_alternative<std::string>(axis); }

std::set<ValueId> matchingInputs(const Model &model, ArrayRef<std::string> patterns) {
  std::set<ValueId> matched;
  for (const std::string &pattern : patterns) {
    auto inputs = llvm::filter_to_vector(model.graph.inputs, [&](ValueId input) {
      return matchesPattern(model.values[input].name, pattern);
    });
    if (inputs.empty())
      throw Error("--empty: the pattern " + quote(pattern) +
                  " matches no input; `gradc inspect` lists them");
    matched.insert(inputs.begin(), inputs.end());
  }
  return matched;
}

/// The axis that counts the positions of a cache. It is usually the last but one, as in [batch,
/// heads, positions, width].
Axis &lengthAxis(const std::string &input, std::vector<Axis> &axes) {
  if (auto zero = llvm::find(axes, Axis(0)); zero != axes.end())
    return *zero;
  if (axes.size() > 2 && isNamed(axes.end()[-2]))
    return axes.end()[-2];
  auto last = llvm::find_if(llvm::reverse(axes), isNamed);
  if (last == axes.rend())
    throw Error("--empty: every axis of the input " + quote(input) +
                " is fixed; give its shape with --shape, and 0 for its length");
  return *last;
}

/// Whether no node looks at the other extents of an input once its length is 0.
bool isIgnoredWhenEmpty(const Model &model, ValueId input) {
  auto ignores = [&](const Graph &graph) {
    return llvm::all_of(graph.nodes, [&](const NodeRecord &node) {
      return node.op == "GroupQueryAttention" || !llvm::is_contained(node.inputs, input);
    });
  };
  return ignores(model.graph) && llvm::all_of(model.subgraphs, ignores);
}

} // namespace

void fixCacheBranch(Model &model, const ImportOptions &options) {
  std::optional<ValueId> input = findInput(model, Purpose::CacheSwitch);
  if (options.emptyInputs.empty() || !input ||
      model.values[*input].declared.element != DataType::Bool)
    return;
  model.values[*input].kind = ValueRecord::Kind::Constant;
  model.values[*input].data = {DataType::Bool, {1}, ownBytes({std::byte{0}})};
  std::erase(model.graph.inputs, *input);
}

std::optional<ValueId> findSureMask(const Model &model) {
  std::optional<ValueId> mask = findInput(model, Purpose::Mask);
  return mask && !model.values[*mask].role.inDoubt ? mask : std::nullopt;
}

Tensor derivePositions(graph::Builder &b, ShapeRef shape, Tensor mask) {
  int64_t last = std::ssize(shape) - 1;
  Tensor places = b.iota(shape, last);
  if (!mask || ShapeRef(mask.shape()) != shape)
    return places;
  Tensor first =
      select(mask.convert(b.getI1Type()), places, b.dim(shape.back())).reduce(Combiner::Min, last);
  return maximum(places - first.unreduce(shape, last), 0);
}

bool Dimensions::equate(const Axis &kept, const Axis &merged) {
  if (!isNamed(kept) && !isNamed(merged))
    return kept == merged;
  if (isNamed(kept) && isNamed(merged)) {
    unify(std::get<std::string>(kept), std::get<std::string>(merged));
    return true;
  }
  int64_t extent = std::get<int64_t>(isNamed(kept) ? merged : kept);
  narrow(indices.lookup(std::get<std::string>(isNamed(kept) ? kept : merged)), {extent, extent});
  return true;
}

void Dimensions::followTokens(const Model &model, const ImportOptions &options) {
  auto axesOfMatrix = [&](std::optional<ValueId> input) {
    const std::vector<Axis> *axes = input ? axesOf(*input) : nullptr;
    return axes && axes->size() == 2 ? axes : nullptr;
  };
  const std::vector<Axis> *tokens = axesOfMatrix(findInput(model, Purpose::Tokens));
  if (!tokens || findInput(model, Purpose::DecoderTokens))
    return;
  // An export calls the mask's length something else, since it also covers the cache.
  if (const auto *mask = axesOfMatrix(findSureMask(model)); mask && !options.emptyInputs.empty())
    for (auto [kept, merged] : llvm::zip(*tokens, *mask))
      equate(kept, merged);

  const std::vector<Axis> *positions = axesOfMatrix(findInput(model, Purpose::Positions));
  if (!positions || (options.emptyInputs.empty() && !options.derivePositions))
    return;
  ValueId input = *findInput(model, Purpose::Positions);
  if (llvm::is_contained({DataType::Int32, DataType::Int64},
                         model.values[input].declared.element) &&
      (positions->front() == Axis(1) || equate(tokens->front(), positions->front())) &&
      equate(tokens->back(), positions->back()))
    derivedPositions = input;
}

void Dimensions::makeEmpty(const Model &model, const ImportOptions &options) {
  emptyInputs = matchingInputs(model, options.emptyInputs);
  if (emptyInputs.contains(derivedPositions))
    derivedPositions = noValue;
  auto leaderOf = [&](const Axis &axis) {
    return leader(indices.lookup(std::get<std::string>(axis)));
  };
  std::set<size_t> given;
  const Axis *batch = nullptr;
  for (const auto &[input, axes] : inputAxes) {
    if (emptyInputs.contains(input))
      continue;
    batch = batch || axes.size() < 2 ? batch : axes.data();
    for (const Axis &axis : llvm::make_filter_range(axes, isNamed))
      given.insert(leaderOf(axis));
  }
  auto isOwn = [&](const Axis &axis) { return isNamed(axis) && !given.contains(leaderOf(axis)); };

  for (auto &[input, axes] : inputAxes) {
    if (!emptyInputs.contains(input))
      continue;
    const std::string &name = model.values[input].name;
    if (Axis length = std::exchange(lengthAxis(name, axes), 0); isOwn(length))
      names[leaderOf(length)].range = {0, 0};
    // No call says what the other extents are, so each must be fixed or be another input's.
    for (const Axis &axis : llvm::make_filter_range(axes, isOwn)) {
      std::optional<DimensionRange> range = names[leaderOf(axis)].range;
      if (range && range->min == range->max)
        continue;
      if (batch && &axis == axes.data())
        equate(*batch, axis);
      else if (!range && isIgnoredWhenEmpty(model, input))
        equate(0, axis);
      else if (range)
        throw Error("--empty: the dimension " + quote(std::get<std::string>(axis)) +
                    " of the input " + quote(name) + " needs one size; give it with --dim");
    }
  }
}

} // namespace gradc::importer
