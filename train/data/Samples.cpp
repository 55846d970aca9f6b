#include "train/data/Samples.h"

#include <algorithm>
#include <numeric>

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
    if (found == arrays.end() || input.lossOnly || input.axes.empty())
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

Samples::Samples(std::span<const InputSpec> inputs, const Arrays &arrays, std::string whyWhole)
    : views(inputs.size()), whyWhole(std::move(whyWhole)), stacked(areStacked(inputs, arrays)) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto found = arrays.find(inputs[i].name);
    if (found == arrays.end())
      continue;
    const Shape given = found->second.shape;
    Column &column =
        columns.emplace_back(Column{i, inputs[i], found->second, adaptShape(given, inputs[i])});
    column.buffer.type = inputs[i].type;
    const bool isShared = given.size() == inputs[i].axes.size() && !inputs[i].lossOnly &&
                          std::ranges::equal(inputs[i].axes, given, &AxisSpec::admits);
    if (const auto each = stackedShape(given, inputs[i]); stacked && each && !isShared) {
      column.shape = *each;
      column.shape.insert(column.shape.begin(), given.front());
      column.axis = 0;
    } else if (!stacked && inputs[i].hasSamples() && *inputs[i].sampleAxis < column.shape.size()) {
      column.axis = inputs[i].sampleAxis;
      hasSampleAxis = true;
    }
  }
}

Samples::Samples(std::span<const InputSpec> inputs, int64_t count, Reader read,
                 std::string whyWhole)
    : whyWhole(std::move(whyWhole)), stacked(std::ranges::none_of(inputs, &InputSpec::hasSamples)),
      hasSampleAxis(!stacked), sampleCount(count),
      batchRange{.min = 1, .max = stacked ? 1 : INT64_MAX}, read(std::move(read)),
      inputsToRead(inputs.begin(), inputs.end()) {
  for (const InputSpec &input : inputs) {
    if (!input.hasSamples())
      continue;
    batchRange.min = std::max(batchRange.min, input.axes[*input.sampleAxis].min);
    batchRange.max = std::min(batchRange.max, input.axes[*input.sampleAxis].max);
  }
  if (batchRange.min > batchRange.max)
    fail(GRADC_INVALID_ARGUMENT, "no batch size suits the sample axes of all inputs");
}

std::span<const DLTensor> Samples::readBatch(std::span<const int64_t> indices) {
  latestRead = std::make_unique<Samples>(inputsToRead, read(indices), whyWhole);
  latestRead->splitIntoBatches();
  if (latestRead->count() != std::ssize(indices))
    fail(GRADC_INVALID_ARGUMENT, "the callback was asked for a batch of ", indices.size(),
         ", and gave one of ", latestRead->count());
  std::vector<int64_t> all(indices.size());
  std::iota(all.begin(), all.end(), 0);
  return latestRead->batch(all);
}

bool Samples::exceedsOneCall(const Column &column) {
  const size_t axis = column.axis.value_or(0);
  return column.shape.size() == column.spec.axes.size() && axis < column.shape.size() &&
         column.shape[axis] > column.spec.axes[axis].max;
}

bool Samples::fitsOneCall() const {
  return !stacked && std::ranges::none_of(columns, exceedsOneCall);
}

void Samples::publish(Column &column) {
  const std::vector<int64_t> &numbers = column.spec.classNumbers;
  for (size_t at = 0; !numbers.empty() && at < column.buffer.bytes.size(); at += sizeof(int64_t)) {
    const auto label = load<int64_t>(&column.buffer.bytes[at]);
    const auto found = std::ranges::find(numbers, label);
    if (found == numbers.end() && label != column.spec.ignoredIndex)
      fail(GRADC_INVALID_DATA, column.array.label, " has the label ", label,
           ", and the model's classes are ", numbers);
    store<int64_t>(&column.buffer.bytes[at],
                   found == numbers.end() ? label : found - numbers.begin());
  }
  views[column.input] = column.buffer.view();
}

void Samples::loadWhole(Column &column) {
  column.buffer = column.array.toBuffer(column.spec.type);
  column.buffer.shape = column.shape;
  publish(column);
}

std::span<const DLTensor> Samples::whole() {
  for (Column &column : columns) {
    // A stack of one is the input itself.
    if (stacked && column.axis && column.shape.front() == 1) {
      column.shape.erase(column.shape.begin());
      column.axis.reset();
    }
    loadWhole(column);
  }
  return views;
}

int64_t Samples::rowCount() const {
  return columns.empty() || columns.front().shape.empty() ? 1 : columns.front().shape.front();
}

void Samples::refuseWithoutAxis(std::string_view wanted) const {
  fail(GRADC_INVALID_ARGUMENT, wanted, ", but each call of the model is one sample",
       whyWhole.empty() ? "" : ": ", whyWhole,
       stacked ? ". Use --accumulate for several samples in a step"
               : ". Stack several samples along a new first axis",
       ", or compile with --sample-axis N if an axis does count them");
}

void Samples::splitIntoBatches() {
  if (const auto tooLong = std::ranges::find_if(columns, exceedsOneCall);
      isOneWhole() && tooLong != columns.end())
    refuseWithoutAxis(concat(tooLong->array.label, " of shape ", tooLong->shape,
                             " would have to be cut along axis 0"));
  const auto lead =
      std::ranges::find_if(columns, [](const Column &it) { return it.axis.has_value(); });
  sampleCount = lead == columns.end() ? 1 : lead->shape[*lead->axis];
  batchRange = hasSampleAxis ? lead->spec.axes[*lead->axis] : AxisSpec{.min = 1, .max = 1};

  for (Column &column : columns) {
    // The graph may show no link between two inputs that the data pairs row by row.
    if (!column.axis && hasSampleAxis && exceedsOneCall(column))
      column.axis = 0;
    // Any other input, such as a table of weights, goes whole into every batch.
    if (!column.axis) {
      loadWhole(column);
      continue;
    }
    if (column.shape[*column.axis] != sampleCount)
      fail(GRADC_INVALID_ARGUMENT, "input '", column.spec.name, "' has ",
           column.shape[*column.axis], " samples",
           *column.axis == 0 ? "" : concat(" along axis ", *column.axis), ", from ",
           column.array.label, ", and input '", lead->spec.name, "' has ", sampleCount);
    if (stacked)
      continue;
    batchRange.min = std::max<int64_t>({batchRange.min, column.spec.axes[*column.axis].min, 1});
    batchRange.max = std::min(batchRange.max, column.spec.axes[*column.axis].max);
  }
  if (batchRange.min > batchRange.max)
    fail(GRADC_INVALID_ARGUMENT, "input '", lead->spec.name, "' has shape ", lead->shape,
         ", and no batch size suits the sample axes of all inputs");
}

std::span<const DLTensor> Samples::batch(std::span<const int64_t> indices, uint64_t unread) {
  if (read)
    return readBatch(indices);
  for (Column &column : columns) {
    if (!column.axis)
      continue;
    const size_t axis = *column.axis;
    std::vector<int64_t> shape = column.shape;
    shape[axis] = std::ssize(indices);
    column.buffer.resize(Shape(shape).subspan(stacked ? 1 : 0));
    if (column.input < 64 && ((unread >> column.input) & 1) != 0) {
      views[column.input] = column.buffer.view();
      continue;
    }
    const size_t blocks = elementCount(Shape(shape).first(axis));
    const size_t run = elementCount(Shape(shape).subspan(axis + 1));
    std::byte *to = column.buffer.bytes.data();
    for (size_t block = 0; block < blocks; ++block) {
      for (const int64_t index : indices) {
        column.array.read(((block * sampleCount) + index) * run, run, column.spec.type, to);
        to += run * elementBytes(column.spec.type);
      }
    }
    publish(column);
  }
  return views;
}

} // namespace gradc::data
