#include "tools/gradc/CopiedLabels.h"

#include "tools/gradc/Console.h"

#include <algorithm>

namespace gradc::cli {
namespace {

std::vector<int64_t> firstValues(const data::Array &array) {
  constexpr size_t enough = 4096;
  std::vector<int64_t> values(std::min<size_t>(rt::elementCount(array.shape), enough));
  array.read(0, values.size(), GRADC_INT64, reinterpret_cast<std::byte *>(values.data()));
  return values;
}

/// Negative labels are taken to be ignored ones.
bool isCopy(const data::Array &labels, const data::Array &tokens) {
  if (labels.shape.size() < 2 || labels.shape != tokens.shape)
    return false;
  const std::vector<int64_t> wanted = firstValues(labels);
  return std::ranges::any_of(wanted, [](int64_t label) { return label > 1; }) &&
         std::ranges::equal(wanted, firstValues(tokens), [](int64_t label, int64_t token) {
           return label < 0 || label == token;
         });
}

} // namespace

void warnOfCopiedLabels(std::span<const std::string> losses,
                        std::span<const data::InputSpec> inputs, const data::Arrays &arrays) {
  const auto has = [&](std::string_view kind) {
    return std::ranges::any_of(losses, [&](const auto &loss) { return loss.starts_with(kind); });
  };
  if (!has("cross-entropy") || has("causal-lm"))
    return;
  const auto holdsIndices = [&](const data::InputSpec &input) {
    return (input.type == GRADC_INT64 || input.type == GRADC_INT32) && arrays.contains(input.name);
  };
  for (const data::InputSpec &labels : inputs) {
    if (!labels.lossOnly || !holdsIndices(labels))
      continue;
    for (const data::InputSpec &tokens : inputs)
      if (!tokens.lossOnly && holdsIndices(tokens) &&
          isCopy(arrays.at(labels.name), arrays.at(tokens.name)))
        note("warning: '", labels.name, "' equals the input '", tokens.name,
             "', so the model learns only to copy it: --loss causal-lm predicts the next token");
  }
}

} // namespace gradc::cli
