#include "tools/data/Samples.h"

#include <algorithm>
#include <functional>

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

Samples::Samples(std::span<const InputSpec> inputs, const Arrays &arrays) : views(inputs.size()) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (const auto found = arrays.find(inputs[i].name); found != arrays.end()) {
      const Array &array = found->second;
      columns.push_back({i, inputs[i], array, adaptShape(array.shape, inputs[i])});
      columns.back().buffer.type = inputs[i].type;
    }
  }
}

bool Samples::hasRows(const Column &column) {
  return !column.shape.empty() && !column.spec.axes.empty();
}

bool Samples::exceedsOneCall(const Column &column) {
  return hasRows(column) && column.shape.size() == column.spec.axes.size() &&
         column.shape[0] > column.spec.axes[0].max;
}

bool Samples::fitsOneCall() const { return std::ranges::none_of(columns, exceedsOneCall); }

void Samples::loadWhole(Column &column) {
  column.buffer = column.array.toBuffer(column.spec.type);
  column.buffer.shape = column.shape;
  views[column.input] = column.buffer.view();
}

std::span<const DLTensor> Samples::whole() {
  for (Column &column : columns)
    loadWhole(column);
  return views;
}

void Samples::splitIntoBatches() {
  auto lead = std::ranges::find_if(columns, exceedsOneCall);
  if (lead == columns.end())
    lead = std::ranges::find_if(columns, hasRows);
  if (lead == columns.end())
    fail(GRADC_INVALID_ARGUMENT, "no input has a first axis that could count samples");
  sampleCount = lead->shape[0];
  batchRange = lead->spec.axes[0];

  for (Column &column : columns) {
    // An input of fixed shape, such as a table of weights, goes whole into every batch.
    const AxisSpec *axis = hasRows(column) ? column.spec.axes.data() : nullptr;
    column.batched = axis != nullptr && (!axis->isFixed() || axis->max == lead->spec.axes[0].max ||
                                         exceedsOneCall(column));
    if (!column.batched) {
      loadWhole(column);
      continue;
    }
    if (column.shape[0] != sampleCount)
      fail(GRADC_INVALID_ARGUMENT, "input '", column.spec.name, "' has ", column.shape[0],
           " samples, from ", column.array.label, ", and input '", lead->spec.name, "' has ",
           sampleCount);
    batchRange.min = std::max<int64_t>({batchRange.min, axis->min, 1});
    batchRange.max = std::min(batchRange.max, axis->max);
  }
  if (batchRange.min > batchRange.max)
    fail(GRADC_INVALID_ARGUMENT, "input '", lead->spec.name, "' has shape ", lead->shape,
         ", and no batch size suits the first axes of all inputs");
}

std::span<const DLTensor> Samples::batch(std::span<const int64_t> indices) {
  for (Column &column : columns) {
    if (!column.batched)
      continue;
    column.shape[0] = std::ssize(indices);
    column.buffer.resize(column.shape);
    column.shape[0] = sampleCount;
    const size_t size = elementCount(Shape(column.shape).subspan(1));
    std::byte *row = column.buffer.bytes.data();
    for (const int64_t index : indices) {
      column.array.read(index * size, size, column.spec.type, row);
      row += size * elementBytes(column.spec.type);
    }
    views[column.input] = column.buffer.view();
  }
  return views;
}

} // namespace gradc::data
