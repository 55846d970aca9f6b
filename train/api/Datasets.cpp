// The C API's datasets.
#include "train/api/Boundary.h"

#include <algorithm>

using namespace gradc;
using namespace gradc::train;

namespace {

template <typename T>
std::span<T> list(T *first, size_t count, std::string_view name) {
  return {count == 0 ? first : given(first, name), count};
}

std::vector<std::string> texts(const char *const *first, size_t count, std::string_view name) {
  std::vector<std::string> copies;
  for (const char *text : list(first, count, name))
    copies.emplace_back(given(text, name));
  return copies;
}

bool isDense(const DLTensor &tensor) {
  int64_t expected = 1;
  for (int axis = tensor.ndim; tensor.strides != nullptr && axis-- > 0;) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != expected)
      return false;
    expected *= tensor.shape[axis];
  }
  return true;
}

/// Empty if it is absent.
std::optional<data::Array> arrayOf(const DLTensor &tensor, std::string_view label) {
  if (tensor.dtype.bits == 0)
    return std::nullopt;
  const auto type = rt::findType(tensor.dtype.code, tensor.dtype.bits);
  if (!type || tensor.dtype.lanes != 1)
    refuse(label, " has a type that is no gradc_type");
  if (tensor.device.device_type != kDLCPU)
    refuse(label, " is not in the CPU's memory: copy it there");
  const bool hasShape = tensor.ndim == 0 || (tensor.ndim > 0 && tensor.shape != nullptr);
  const rt::Shape shape(tensor.shape, hasShape ? tensor.ndim : 0);
  const auto bytes = rt::checkedBytes(*type, shape);
  if (!hasShape || !bytes)
    refuse(label, " has an impossible shape");
  if (*bytes != 0 && tensor.data == nullptr)
    refuse(label, " has no data");
  if (*bytes != 0 && !isDense(tensor))
    refuse(label, " is not dense and row-major: make a contiguous copy");
  const auto *start = static_cast<const std::byte *>(tensor.data);
  return data::Array{.type = *type,
                     .shape = {shape.begin(), shape.end()},
                     .data =
                         *bytes == 0 ? rt::Bytes() : rt::Bytes(start + tensor.byte_offset, *bytes)};
}

DataInMemory arraysOf(std::span<const DLTensor> tensors, std::string_view origin) {
  DataInMemory arrays;
  for (const DLTensor &tensor : tensors)
    arrays.push_back(arrayOf(tensor, concat("tensor ", arrays.size(), " ", origin)));
  return arrays;
}

TableOptions tableOptionsOf(const gradc_table_options &table) {
  if (table.decimal_mark != 0 && table.decimal_mark != '.' && table.decimal_mark != ',')
    refuse("the decimal mark is a point or a comma");
  TableOptions options{texts(table.label_columns, table.label_column_count, "label_columns"),
                       texts(table.ignored_columns, table.ignored_column_count, "ignored_columns"),
                       table.decimal_mark};
  if (const auto name = options.contradiction())
    refuse("the column '", *name, "' cannot both hold labels and be ignored");
  return options;
}

gradc_status create(gradc_dataset **dataset, const auto &describe) {
  return guard([&] {
    *given(dataset, "dataset") = nullptr;
    *dataset = new gradc_dataset{describe()};
  });
}

} // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are those of the C header.

gradc_status gradc_dataset_from_files(const char *const *sources, size_t count,
                                      const gradc_table_options *table, gradc_dataset **dataset) {
  return create(dataset, [&] {
    if (count == 0)
      refuse("a dataset needs at least one file");
    return DataInFiles{texts(sources, count, "sources"), tableOptionsOf(orDefault(table))};
  });
}

gradc_status gradc_dataset_from_pictures(const char *source, const gradc_picture_options *options,
                                         gradc_dataset **dataset) {
  return create(dataset, [&] {
    const gradc_picture_options own = orDefault(options);
    if (std::min({own.height, own.width, own.resize}) < 0 || (own.height == 0) != (own.width == 0))
      refuse("give pictures both a height and a width or neither, and no negative size");
    const auto mean = list(own.mean, own.mean_count, "mean");
    const auto deviation = list(own.std, own.std_count, "std");
    return DataInFiles{.sources = {given(source, "source")},
                       .pictures = {own.preprocessor == nullptr ? "" : own.preprocessor,
                                    own.height,
                                    own.width,
                                    own.resize,
                                    {mean.begin(), mean.end()},
                                    {deviation.begin(), deviation.end()}}};
  });
}

gradc_status gradc_dataset_from_memory(const DLTensor *tensors, size_t count,
                                       gradc_dataset **dataset) {
  return create(dataset, [&] { return arraysOf(list(tensors, count, "tensors"), "in memory"); });
}

gradc_status gradc_dataset_from_callback(int64_t sample_count, gradc_read_samples read,
                                         void *context, gradc_dataset **dataset) {
  return create(dataset, [&] {
    if (sample_count < 1)
      refuse("a dataset needs at least one sample, and this has ", sample_count);
    given(read, "read");
    return DataFromCallback{
        sample_count, [read, context](std::span<const int64_t> indices, size_t inputCount) {
          std::vector<DLTensor> tensors(inputCount);
          if (const char *reason =
                  read(context, indices.data(), indices.size(), tensors.data(), tensors.size()))
            rt::fail(GRADC_HOST_FAILED, "the dataset's callback failed: ", reason);
          return arraysOf(tensors, "from the callback");
        }};
  });
}

void gradc_dataset_destroy(gradc_dataset *dataset) { delete dataset; }

// NOLINTEND(readability-identifier-naming)
