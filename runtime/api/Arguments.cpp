#include "runtime/api/Arguments.h"

#include <algorithm>

namespace gradc::rt {
namespace {

template <typename... Parts>
[[noreturn]] void refuse(const Role &role, const Parts &...parts) {
  fail(GRADC_INVALID_ARGUMENT, role.kind, " '", role.tensor.name, "' ", parts...);
}

bool isPresent(Views views, size_t index) {
  return index < views.size() && (views[index].data != nullptr || views[index].dtype.bits != 0);
}

bool isUsed(const gradc_abi_tensor &input, Arguments::Labels labels) {
  return labels == Arguments::Labels::Needed || !hasFlag(input, GRADC_ABI_LOSS_ONLY);
}

bool isLeftOut(const gradc_abi_tensor &input, Views views, size_t index) {
  return hasFlag(input, GRADC_ABI_OPTIONAL) && !isPresent(views, index);
}

std::vector<std::byte> lowestIntegers(const gradc_abi_tensor &input) {
  std::vector<std::byte> bytes(maxBytes(input));
  const size_t width = elementBytes(typeOf(input));
  for (size_t top = width - 1; top < bytes.size(); top += width)
    bytes[top] = std::byte{0x80};
  return bytes;
}

Shape shapeOf(const Role &role, const DLTensor &view) {
  constexpr int maxRank = 64;
  if (view.ndim < 0 || view.ndim > maxRank || (view.ndim > 0 && view.shape == nullptr))
    refuse(role, "has no valid shape");
  return {view.shape, static_cast<size_t>(view.ndim)};
}

/// Such as "[batch, 1, 28, 28]".
std::string declaredShape(const Program &program, const gradc_abi_tensor &tensor) {
  std::string text;
  for (int64_t axis = 0; axis < tensor.rank; ++axis) {
    const int64_t dimension = tensor.dimensions[axis];
    text += axis == 0 ? "" : ", ";
    if (dimension >= 0)
      text += program->dimensions[dimension]->name;
    else
      text += concat(dimension == GRADC_ABI_AXIS_FIXED ? "" : "up to ", tensor.max_shape[axis]);
  }
  return "[" + text + "]";
}

void requireDense(const Role &role, const DLTensor &view, Shape shape) {
  if (view.strides == nullptr || elementCount(shape) == 0)
    return;
  int64_t dense = 1;
  for (size_t axis = shape.size(); axis-- > 0; dense *= shape[axis])
    if (shape[axis] != 1 && view.strides[axis] != dense)
      refuse(role, "has strides ", Shape(view.strides, shape.size()),
             ": make it dense and row-major");
}

} // namespace

std::byte *checkedData(const Role &role, const DLTensor &view, Shape shape,
                       std::optional<int> device) {
  const gradc_type type = typeOf(role.tensor);
  const auto given = findType(view.dtype.code, view.dtype.bits);
  if (given != type || view.dtype.lanes != 1)
    refuse(role, "must have type ", type, ", not ",
           given && view.dtype.lanes == 1 ? typeName(*given) : "an unknown type");
  const DLDeviceType place = view.device.device_type;
  if (place != kDLCPU && place != kDLCUDAHost &&
      (place != kDLCUDA || view.device.device_id != device))
    refuse(role, "is not in CPU memory", device ? concat(" or on CUDA device ", *device) : "");
  if (!std::ranges::equal(shapeOf(role, view), shape))
    refuse(role, "must have shape ", shape, ", not ", shapeOf(role, view));
  requireDense(role, view, shape);
  if (view.data == nullptr) {
    if (elementCount(shape) != 0)
      refuse(role, "has no data");
    return nullptr;
  }
  std::byte *data = static_cast<std::byte *>(view.data) + view.byte_offset;
  if (reinterpret_cast<uintptr_t>(data) % elementBytes(type) != 0)
    refuse(role, "is not aligned to its ", elementBytes(type), "-byte elements");
  return data;
}

Arguments::Arguments(const Program &program)
    : dimensions(program->dimension_count), inputs(program.inputs().size()),
      outputs(program.outputs().size()), inputGradients(inputs.size()),
      outputGradients(outputs.size()), program(program), dimensionSources(dimensions.size()) {
  size_t count = 0;
  for (const Tensors tensors : {program.inputs(), program.outputs()})
    for (const gradc_abi_tensor *tensor : tensors) {
      firstExtent.push_back(count);
      count += tensor->rank;
    }
  for (const gradc_phase phase : {GRADC_TRAINING, GRADC_EVALUATION}) {
    firstExtent.push_back(count);
    count += program.features(phase) == nullptr ? 0 : 2;
  }
  extents.resize(count);
  for (const gradc_abi_tensor *input : program.inputs())
    leftOut.push_back(hasFlag(*input, GRADC_ABI_OPTIONAL) ? lowestIntegers(*input)
                                                          : std::vector<std::byte>());
}

Shape Arguments::shape(gradc_kind kind, size_t index) const {
  const size_t first = firstExtent[kind == GRADC_INPUT ? index : inputs.size() + index];
  return Shape(extents).subspan(first, program.tensors(kind)[index]->rank);
}

Shape Arguments::featureShape(gradc_phase phase) const {
  return Shape(extents).subspan(firstExtent[inputs.size() + outputs.size() + phase], 2);
}

void Arguments::settleOutputs(Shape ofFrame) {
  if (program.computedCount() != 0)
    program->resolve_outputs(ofFrame.data(), extents.data());
}

void Arguments::requireCount(gradc_kind kind, Views views) const {
  if (const size_t count = program.tensors(kind).size(); views.size() > count)
    fail(GRADC_INVALID_ARGUMENT, "got ", views.size(), " tensors for the ", count, " ",
         kindName(kind), "s of program '", program->name, "'");
}

void Arguments::readDimensions(size_t input, const DLTensor &view) {
  const gradc_abi_tensor &tensor = *program.inputs()[input];
  const Role role{"input", tensor};
  const Shape given = shapeOf(role, view);
  bool fits = std::ssize(given) == tensor.rank;
  for (size_t axis = 0; fits && axis < given.size(); ++axis)
    fits = tensor.dimensions[axis] != GRADC_ABI_AXIS_FIXED || given[axis] == tensor.max_shape[axis];
  if (!fits)
    refuse(role, "must have shape ", declaredShape(program, tensor), ", not ", given,
           hasFlag(tensor, GRADC_ABI_LOSS_ONLY) && !isFloat(typeOf(tensor)) &&
                   std::ssize(given) == tensor.rank + 1 && given.back() > 1
               ? ": give class indices, not one-hot rows"
               : "");

  for (size_t axis = 0; axis < given.size(); ++axis) {
    const int64_t index = tensor.dimensions[axis];
    if (index < 0)
      continue;
    const gradc_abi_dimension &dimension = *program->dimensions[index];
    if (given[axis] < dimension.min || given[axis] > dimension.max)
      refuse(role, "has shape ", given, ", but dimension '", dimension.name, "' was compiled for ",
             dimension.min, "..", dimension.max, ", not ", given[axis], ": widen it with --dim");
    if (dimensionSources[index] != nullptr && dimensions[index] != given[axis])
      refuse(role, "has shape ", given, ", but dimension '", dimension.name, "' is ",
             dimensions[index], " in input '", dimensionSources[index]->name, "'");
    dimensions[index] = given[axis];
    dimensionSources[index] = &tensor;
  }
}

void Arguments::resolve(Views views, Labels labels) {
  requireCount(GRADC_INPUT, views);
  for (size_t i = 0; i < dimensions.size(); ++i) {
    dimensions[i] = program->dimensions[i]->min;
    dimensionSources[i] = nullptr;
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!isUsed(*program.inputs()[i], labels) || isLeftOut(*program.inputs()[i], views, i))
      continue;
    if (!isPresent(views, i))
      refuse({"input", *program.inputs()[i]}, "is missing");
    readDimensions(i, views[i]);
  }
  restore(dimensions);
}

void Arguments::restore(Shape saved) {
  if (saved.data() != dimensions.data())
    std::ranges::copy(saved, dimensions.begin());
  if (const int64_t code = program->resolve_shapes(dimensions.data(), extents.data()))
    program.failCheck(GRADC_INVALID_ARGUMENT, code, std::nullopt);
}

std::byte *Arguments::dataOf(const Role &role, const DLTensor &view, Shape shape) {
  hasDeviceTensors |= view.device.device_type == kDLCUDA;
  return checkedData(role, view, shape, device);
}

void Arguments::bindInputs(Views views, Labels labels) {
  resolve(views, labels);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const gradc_abi_tensor &tensor = *program.inputs()[i];
    if (!isUsed(tensor, labels))
      inputs[i] = nullptr;
    else if (isLeftOut(tensor, views, i))
      inputs[i] = leftOut[i].data();
    else
      inputs[i] = dataOf({"input", tensor}, views[i], shape(GRADC_INPUT, i));
  }
}

void Arguments::bind(gradc_kind kind, bool gradients, Views views, std::span<void *const> standIns,
                     std::span<void *> table) {
  requireCount(kind, views);
  const std::string_view gradientKind =
      kind == GRADC_INPUT ? "the gradient of input" : "the gradient of output";
  for (size_t i = 0; i < table.size(); ++i) {
    table[i] = standIns[i];
    if (!isPresent(views, i))
      continue;
    const gradc_abi_tensor &tensor = *program.tensors(kind)[i];
    if (gradients && !hasGradient(tensor))
      refuse({kindName(kind), tensor}, "has no gradient",
             kind == GRADC_INPUT ? ": compile with --input-grad" : "");
    table[i] =
        dataOf({gradients ? gradientKind : kindName(kind), tensor}, views[i], shape(kind, i));
  }
}

void Arguments::requireSeparateOutputs() const {
  const auto range = [&](gradc_kind kind, size_t index) {
    const auto begin = reinterpret_cast<uintptr_t>((kind == GRADC_INPUT ? inputs : outputs)[index]);
    const size_t bytes =
        elementCount(shape(kind, index)) * elementBytes(typeOf(*program.tensors(kind)[index]));
    return std::pair(begin, begin == 0 ? 0 : begin + bytes);
  };
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto [begin, end] = range(GRADC_OUTPUT, i);
    for (const gradc_kind kind : {GRADC_INPUT, GRADC_OUTPUT})
      for (size_t j = 0; j < (kind == GRADC_INPUT ? inputs.size() : i); ++j)
        if (const auto other = range(kind, j);
            std::max(begin, other.first) < std::min(end, other.second))
          refuse({"output", *program.outputs()[i]}, "overlaps ", kindName(kind), " '",
                 program.tensors(kind)[j]->name, "' in memory");
  }
}

} // namespace gradc::rt
