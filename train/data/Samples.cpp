#include "train/data/Samples.h"

#include "train/data/pictures/Pictures.h"

#include <algorithm>
#include <numeric>

namespace gradc::data {
namespace {

using namespace rt;

/// Whether an axis of one input must be as long as axis 1 of another.
bool followsLength(const InputSpec &input, size_t axis, const InputSpec &ragged) {
  return input.name == ragged.name
             ? axis == 1
             : !ragged.axes[1].name.empty() && input.axes[axis].name == ragged.axes[1].name;
}

void requireRoom(const Array &ragged, const InputSpec &input) {
  if (input.sampleAxis != 0 || input.axes.size() != ragged.shape.size())
    fail(GRADC_INVALID_ARGUMENT, ragged.label,
         " has samples of different lengths, which need an input of ", ragged.shape.size(),
         " axes that starts with the samples and their length, and '", input.name, "' is none");
  const AxisSpec &axis = input.axes[1];
  for (int64_t sample = 0; ragged.shape[1] > axis.max; ++sample)
    if (ragged.lengthOf(sample) > axis.max)
      fail(GRADC_INVALID_DATA, "sample ", sample, " of ", ragged.label, " has the length ",
           ragged.lengthOf(sample), ", and the model was compiled for at most ", axis.max,
           ": shorten the samples, or compile ",
           axis.name == "label_length" ? concat("with --loss-option max-labels=", ragged.shape[1])
           : axis.name.empty()
               ? concat("for a length of ", ragged.shape[1])
               : concat("with --dim ", axis.name, "=", axis.min, "..", ragged.shape[1]));
}

} // namespace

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
    if (column.array.starts) {
      requireRoom(column.array, inputs[i]);
      column.array.padding = inputs[i].ignoredIndex.value_or(0);
      column.shape = column.array.shape;
    }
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
  padToCommonLengths();
}

void Samples::padToCommonLengths() {
  for (Column &column : columns) {
    if (!column.array.starts)
      continue;
    int64_t length = std::max<int64_t>(column.spec.axes[1].min, 1);
    for (const Column &other : columns)
      for (size_t axis = 0; axis < std::min(other.shape.size(), other.spec.axes.size()); ++axis)
        if (followsLength(other.spec, axis, column.spec))
          length = std::max(length, other.shape[axis]);
    column.shape[1] = column.array.shape[1] = length;
    if (column.spec.lossOnly && column.spec.name.starts_with("target") &&
        column.array.starts->back() != column.shape[0] * length)
      fail(GRADC_INVALID_ARGUMENT, column.array.label,
           " has samples of different lengths, and the loss "
           "would count their padding: give a loss file that takes a mask");
  }
}

int64_t Samples::tightLength(const Column &column, std::span<const int64_t> rows) const {
  int64_t length = std::max<int64_t>(column.spec.axes[1].min, 1);
  for (const Column &other : columns) {
    for (size_t axis = 0; axis < other.spec.axes.size(); ++axis) {
      if (!followsLength(other.spec, axis, column.spec))
        continue;
      if (!other.array.starts || axis != 1)
        return column.shape[1];
      for (const int64_t row : rows)
        length = std::max(length, other.array.lengthOf(row));
    }
  }
  return length;
}

bool Samples::differInLength() const {
  return std::ranges::any_of(columns, [](const Column &column) {
    return column.array.starts && !column.spec.lossOnly && !column.spec.axes[1].isFixed();
  });
}

void Samples::joinPairs() {
  const auto isPaired = [](const Column &column) { return column.spec.isPaired; };
  if (std::ranges::none_of(columns, isPaired) &&
      std::ranges::none_of(inputsToRead, &InputSpec::isPaired))
    return;
  if (sampleCount % 2 != 0)
    fail(GRADC_INVALID_DATA,
         "the contrastive loss takes each two consecutive rows as a pair, and "
         "the data has ",
         sampleCount, " rows");
  rowsPerSample = 2;
  sampleCount /= 2;
  batchRange = {.min = (batchRange.min + 1) / 2, .max = batchRange.max / 2};
}

std::vector<int64_t> Samples::rowsOf(std::span<const int64_t> indices) const {
  std::vector<int64_t> rows;
  for (const int64_t index : indices)
    for (int64_t row = 0; row < rowsPerSample; ++row)
      rows.push_back((index * rowsPerSample) + row);
  return rows;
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
  return latestRead->batch({all});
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

void Samples::prepare(const Request &request) {
  for (const Column &column : columns)
    if (column.array.pictures)
      column.array.pictures->prepare(rowsOf(request.indices), request.variation);
}

std::span<const DLTensor> Samples::batch(const Request &request) {
  const std::vector<int64_t> rows = rowsOf(request.indices);
  if (read)
    return readBatch(rows);
  for (Column &column : columns) {
    if (!column.axis)
      continue;
    const size_t axis = *column.axis;
    std::vector<int64_t> shape = column.shape;
    shape[axis] = std::ssize(rows);
    if (column.array.starts && request.isTight)
      shape[1] = tightLength(column, rows);
    column.buffer.resize(Shape(shape).subspan(stacked ? 1 : 0));
    if (column.input < 64 && ((request.unread >> column.input) & 1) != 0) {
      views[column.input] = column.buffer.view();
      continue;
    }
    std::byte *to = column.buffer.bytes.data();
    const size_t blocks = column.array.pictures ? 0 : elementCount(Shape(shape).first(axis));
    const size_t run = elementCount(Shape(shape).subspan(axis + 1));
    const size_t pitch = elementCount(Shape(column.shape).subspan(axis + 1));
    if (column.array.pictures)
      column.array.pictures->batch(rows, request.variation)
          .read(0, rows.size() * run, column.spec.type, to);
    for (size_t block = 0; block < blocks; ++block) {
      for (const int64_t row : rows) {
        column.array.read(((block * column.shape[axis]) + row) * pitch, run, column.spec.type, to);
        to += run * elementBytes(column.spec.type);
      }
    }
    publish(column);
  }
  return views;
}

} // namespace gradc::data
