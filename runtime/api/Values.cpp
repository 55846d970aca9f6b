#include "runtime/api/Values.h"

#include "runtime/api/Arguments.h"
#include "support/Hash.h"

#include <algorithm>
#include <numeric>

namespace gradc::rt {
namespace {

void copyOut(const StoredTensor &stored, gradc_type type, std::byte *to, double scale = 1) {
  const size_t width = elementBytes(stored.type);
  stored.read([&](size_t offset, Bytes piece) {
    convertFloats(type, to + (offset / width * elementBytes(type)), stored.type, piece.data(),
                  piece.size() / width, scale);
  });
}

void copyIn(const StoredTensor &stored, gradc_type type, const std::byte *from, double scale = 1) {
  const size_t width = elementBytes(stored.type);
  stored.write([&](size_t offset, std::span<std::byte> piece) {
    convertFloats(stored.type, piece.data(), type, from + (offset / width * elementBytes(type)),
                  piece.size() / width, scale);
  });
}

void readParameter(const State &state, size_t index, gradc_type type, std::byte *to) {
  state.requireWeight(index);
  copyOut(state.parameter(index), type, to);
}

void writeParameter(State &state, size_t index, gradc_type type, const std::byte *from) {
  const StoredTensor own = state.ownParameter(index);
  state.beforeWrite(index, true);
  copyIn(own, type, from);
  state.markWritten(index);
}

/// Null for a parameter whose gradient is dense.
auto *findRows(auto &state, size_t index) {
  const auto found =
      std::ranges::lower_bound(state.rowGradients, index, {}, &RowGradient::parameter);
  return found == state.rowGradients.end() || found->parameter() != index ? nullptr : &*found;
}

void readGradient(const State &state, size_t index, gradc_type type, std::byte *to) {
  const StoredTensor stored = state.gradient(index);
  if (!state.accumulation.started)
    std::fill_n(to, elementCount(stored.shape) * elementBytes(type), std::byte{0});
  else if (const RowGradient *rows = findRows(state, index))
    rows->readDense(type, to, state.accumulation.scale());
  else
    copyOut(stored, type, to, state.accumulation.scale());
}

void writeGradient(State &state, size_t index, gradc_type type, const std::byte *from) {
  const StoredTensor stored = state.gradient(index);
  state.prepareGradients();
  state.accumulation.edited = true;
  const double scale = 1 / state.accumulation.scale();
  if (RowGradient *rows = findRows(state, index))
    rows->writeDense(type, from, scale, state.options);
  else
    copyIn(stored, type, from, scale);
}

/// A float32 parameter may be the master of a weight that the model has in 16 bits, so it also goes
/// through views of those types.
bool takesNarrowView(const gradc_abi_tensor &parameter, DLDataType view) {
  const auto type = findType(view.code, view.bits);
  return type && isFloat(*type) && elementBytes(*type) == 2 && typeOf(parameter) == GRADC_FLOAT32 &&
         hasGradient(parameter);
}

/// Checks the view of a named parameter or its gradient, and hands its data to `transfer`.
void transferNamed(auto &state, std::string_view role, std::string_view name, const DLTensor &value,
                   auto transfer) {
  const size_t index = state.program.indexOf(GRADC_PARAMETER, name);
  const gradc_abi_tensor &tensor = *state.program.parameters()[index];
  const gradc_abi_tensor narrow{
      .name = tensor.name, .type_code = value.dtype.code, .type_bits = value.dtype.bits};
  const gradc_abi_tensor &viewed = takesNarrowView(tensor, value.dtype) ? narrow : tensor;
  transfer(state, index, typeOf(viewed), checkedData({role, viewed}, value, maxShape(tensor)));
}

void transferFlat(auto &state, gradc_flat which, auto bytes, auto transfer) {
  const FlatLayout layout(state.program, which);
  if (bytes.size() != layout.count * sizeof(float))
    fail(GRADC_INVALID_ARGUMENT, "the flat buffer must have ", layout.count, " values, not ",
         bytes.size() / sizeof(float));
  for (size_t i = 0; i < layout.offsets.size(); ++i)
    if (layout.offsets[i] >= 0)
      transfer(state, i, GRADC_FLOAT32, bytes.data() + (layout.offsets[i] * sizeof(float)));
}

} // namespace

void getParameter(const State &state, std::string_view name, const DLTensor &value) {
  transferNamed(state, "parameter", name, value, readParameter);
}

void setParameter(State &state, std::string_view name, const DLTensor &value) {
  transferNamed(state, "parameter", name, value, writeParameter);
}

void getGradient(const State &state, std::string_view name, const DLTensor &value) {
  transferNamed(state, "the gradient of", name, value, readGradient);
}

void setGradient(State &state, std::string_view name, const DLTensor &value) {
  transferNamed(state, "the gradient of", name, value, writeGradient);
}

FlatLayout::FlatLayout(const Program &program, gradc_flat which)
    : offsets(program.parameters().size(), -1) {
  if (which != GRADC_FLAT_ALL && which != GRADC_FLAT_TRAINABLE && which != GRADC_FLAT_GRADIENTS)
    fail(GRADC_INVALID_ARGUMENT, "unknown kind of flat buffer ", static_cast<int>(which));
  const Tensors parameters = program.parameters();
  std::vector<size_t> order(parameters.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return std::string_view(parameters[i]->name); });

  Hash names;
  for (const size_t i : order) {
    const gradc_abi_tensor &tensor = *parameters[i];
    if (!isFloat(typeOf(tensor)) || (which != GRADC_FLAT_ALL && !hasGradient(tensor)))
      continue;
    offsets[i] = static_cast<int64_t>(count);
    count += elementCount(maxShape(tensor));
    names.add(tensor.name).add(concat(maxShape(tensor)));
  }
  hash = names.value();
}

void getFlat(const State &state, gradc_flat which, std::span<float> values) {
  transferFlat(state, which, std::as_writable_bytes(values),
               which == GRADC_FLAT_GRADIENTS ? readGradient : readParameter);
}

void setFlat(State &state, gradc_flat which, std::span<const float> values) {
  transferFlat(state, which, std::as_bytes(values),
               which == GRADC_FLAT_GRADIENTS ? writeGradient : writeParameter);
}

} // namespace gradc::rt
