#include "train/data/InputSpec.h"

#include <algorithm>
#include <functional>
#include <iterator>

namespace gradc::data {
namespace {

using namespace rt;

bool isOne(const AxisSpec &axis) { return axis.min == 1 && axis.max == 1; }

} // namespace

std::vector<int64_t> adaptShape(Shape given, const InputSpec &input) {
  std::vector<int64_t> unchanged(given.begin(), given.end());
  const std::span<const AxisSpec> axes = input.axes;
  if (axes.empty() || given.empty())
    return elementCount(given) == 1 ? std::vector<int64_t>(axes.size(), 1) : unchanged;

  // Only what follows the samples' axis may differ.
  if (const size_t skipped = input.sampleAxis.value_or(0);
      skipped > 0 && skipped < std::min(given.size(), axes.size())) {
    std::vector<int64_t> shape =
        adaptShape(given.subspan(skipped), {.axes = {axes.begin() + skipped, axes.end()}});
    shape.insert(shape.begin(), given.begin(), given.begin() + skipped);
    return shape;
  }

  const Shape sample = given.subspan(1);
  const auto sampleAxes = axes.subspan(1);
  if (std::ranges::equal(sampleAxes, sample, &AxisSpec::admits))
    return unchanged;

  std::vector<int64_t> extents;
  std::ranges::remove_copy(sample, std::back_inserter(extents), 1);
  const auto wideAxes = std::ranges::count_if(sampleAxes, std::not_fn(isOne));
  std::vector<int64_t> shape{given.front()};
  if (std::ssize(extents) == wideAxes) {
    auto next = extents.begin();
    for (const AxisSpec &axis : sampleAxes)
      shape.push_back(isOne(axis) ? 1 : *next++);
    if (std::ranges::equal(sampleAxes, Shape(shape).subspan(1), &AxisSpec::admits))
      return shape;
  } else if ((extents.size() == 1 || wideAxes == 1) &&
             std::ranges::all_of(sampleAxes, &AxisSpec::isFixed)) {
    for (const AxisSpec &axis : sampleAxes)
      shape.push_back(axis.max);
    if (elementCount(Shape(shape).subspan(1)) == elementCount(sample))
      return shape;
  }
  return unchanged;
}

std::optional<std::vector<int64_t>> stackedShape(Shape given, const InputSpec &input) {
  InputSpec stack{.axes = {{}}};
  stack.axes.insert(stack.axes.end(), input.axes.begin(), input.axes.end());
  std::vector<int64_t> shape = adaptShape(given, stack);
  if (given.empty() || !std::ranges::equal(stack.axes, shape, &AxisSpec::admits))
    return std::nullopt;
  shape.erase(shape.begin());
  return shape;
}

bool areStacked(std::span<const InputSpec> inputs, const Arrays &arrays) {
  return std::ranges::any_of(inputs, [&](const InputSpec &input) {
    const auto found = arrays.find(input.name);
    if (found == arrays.end() || input.lossOnly || input.axes.empty() || found->second.starts)
      return false;
    const Shape given = found->second.shape;
    const bool isWholeModel = std::ranges::none_of(inputs, &InputSpec::hasSamples);
    const std::vector<int64_t> plain = adaptShape(given, input);
    const bool fits = isWholeModel ? given.size() <= input.axes.size() &&
                                         std::ranges::equal(input.axes, plain, &AxisSpec::admits)
                                   : plain.size() == input.axes.size();
    return !fits && (isWholeModel || given.size() > input.axes.size()) &&
           stackedShape(given, input);
  });
}

} // namespace gradc::data
