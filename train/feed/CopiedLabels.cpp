#include "train/feed/CopiedLabels.h"

#include "train/Wording.h"

#include <algorithm>

namespace gradc::train {
namespace {

constexpr size_t comparedAtOnce = 4096;

std::vector<int64_t> valuesFrom(const data::Array &array, size_t first) {
  std::vector<int64_t> values(std::min(rt::elementCount(array.shape) - first, comparedAtOnce));
  array.read(first, values.size(), GRADC_INT64, reinterpret_cast<std::byte *>(values.data()));
  return values;
}

/// Negative labels are taken to be ignored ones.
bool isCopy(const data::Array &labels, const data::Array &tokens) {
  if (labels.shape.size() < 2 || labels.shape != tokens.shape)
    return false;
  bool isMoreThanMask = false;
  for (size_t first = 0; first < rt::elementCount(labels.shape); first += comparedAtOnce) {
    const std::vector<int64_t> wanted = valuesFrom(labels, first);
    if (!std::ranges::equal(wanted, valuesFrom(tokens, first), [](int64_t label, int64_t token) {
          return label < 0 || label == token;
        }))
      return false;
    isMoreThanMask |= std::ranges::max(wanted) > 1;
  }
  return isMoreThanMask;
}

} // namespace

void refuseCopiedLabels(std::span<const std::string> losses,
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
        refuse("'", labels.name, "' equals the input '", tokens.name,
               "', so the model would learn only to copy it: --loss causal-lm predicts the next "
               "token, and "
               "--allow-copied-labels trains an autoencoder");
  }
}

} // namespace gradc::train
