#include "runtime/export/Adapters.h"

#include "runtime/platform/Digits.h"
#include <algorithm>
#include <cmath>

namespace gradc::rt {
namespace {

/// A parameter's matrix in float64, with the adapter's rank as its first axis.
std::vector<double> rankFirst(const State &state, std::string_view name, bool isUp) {
  const StoredTensor stored = state.parameter(*state.program.find(GRADC_PARAMETER, name));
  const size_t width = elementBytes(stored.type);
  const size_t rows = stored.shape[0];
  const size_t columns = stored.shape[1];
  std::vector<double> values(rows * columns);
  stored.read([&](size_t offset, Bytes piece) {
    for (size_t at = 0; at < piece.size(); at += width) {
      const size_t i = (offset + at) / width;
      values[isUp ? (i % columns * rows) + (i / columns) : i] = loadFloat(stored.type, &piece[at]);
    }
  });
  return values;
}

} // namespace

Adapter::Adapter(const Source &source, std::string_view encoded) {
  const auto take = [&] {
    const std::string_view field = encoded.substr(0, encoded.find('\0'));
    encoded.remove_prefix(std::min(field.size() + 1, encoded.size()));
    return field;
  };
  weight = take();
  down = take();
  up = take();
  scale = parseNumber<double>(take()).value_or(NAN);
  inputsFirst = encoded == "inputs";
  if (!std::isfinite(scale) || (!inputsFirst && encoded != "outputs"))
    fail(GRADC_INVALID_FILE, source.name(), " is damaged: it has an adapter that makes no sense");
}

void requireFit(const State &state, const Source &source, const Adapter &adapter,
                const StoredTensor &weight) {
  const auto matrix = [&](std::string_view name) {
    const auto index = state.program.find(GRADC_PARAMETER, name);
    if (!index || !isFloat(state.parameter(*index).type))
      return Shape();
    state.requireWeight(*index);
    return state.parameter(*index).shape;
  };
  const Shape down = matrix(adapter.down);
  const Shape up = matrix(adapter.up);
  const size_t inputs = adapter.inputsFirst ? 0 : 1;
  if (!isFloat(weight.type) || weight.shape.size() != 2 || down.size() != 2 || up.size() != 2 ||
      down[0] != up[1] || down[1] != weight.shape[inputs] || up[0] != weight.shape[1 - inputs])
    fail(GRADC_INVALID_FILE, source.name(), " belongs to another model than '", state.program->name,
         "', which has no adapter for '", adapter.weight, "'");
}

void writeMerged(const State &state, const Adapter &adapter, const StoredTensor &weight,
                 gradc_type type, Sink &sink) {
  std::vector<double> ofRows = rankFirst(state, adapter.up, true);
  std::vector<double> ofColumns = rankFirst(state, adapter.down, false);
  if (adapter.inputsFirst)
    std::swap(ofRows, ofColumns);
  const size_t rows = weight.shape[0];
  const size_t columns = weight.shape[1];
  const size_t width = elementBytes(weight.type);

  std::vector<double> change(columns);
  const auto startRow = [&](size_t row) {
    std::ranges::fill(change, 0);
    for (size_t r = 0; r < ofRows.size() / rows; ++r) {
      const double factor = adapter.scale * ofRows[(r * rows) + row];
      for (size_t column = 0; column < columns; ++column)
        change[column] += factor * ofColumns[(r * columns) + column];
    }
  };
  std::vector<std::byte> merged;
  weight.read([&](size_t offset, Bytes piece) {
    merged.resize(piece.size() / width * elementBytes(type));
    for (size_t at = 0; at < piece.size(); at += width) {
      const size_t i = (offset + at) / width;
      if (i % columns == 0)
        startRow(i / columns);
      storeFloat(type, &merged[at / width * elementBytes(type)],
                 loadFloat(weight.type, &piece[at]) + change[i % columns]);
    }
    sink.append(Bytes(merged));
  });
}

} // namespace gradc::rt
