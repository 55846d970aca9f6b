#include "train/weights/Recovery.h"

#include "train/weights/Authors.h"

#include <algorithm>
#include <unordered_map>

namespace gradc::train {
namespace {

constexpr size_t several = SIZE_MAX;

bool putRunsBack(std::string_view initial, std::string_view trained, std::string_view original,
                 size_t runBytes, data::Buffer &into) {
  if (runBytes == 0 || original.size() % runBytes != 0)
    return false;
  std::unordered_map<std::string_view, size_t> places;
  for (size_t at = 0; at < original.size(); at += runBytes)
    if (const auto [known, isNew] = places.emplace(original.substr(at, runBytes), at); !isNew)
      known->second = several;
  std::map<size_t, std::string_view> runs;
  for (size_t at = 0; at < initial.size(); at += runBytes) {
    const auto found = places.find(initial.substr(at, runBytes));
    const std::string_view run = trained.substr(at, runBytes);
    // Copies of one run may have trained apart.
    if (found == places.end() || found->second == several ||
        runs.emplace(found->second, run).first->second != run)
      return false;
  }
  for (const auto &[at, run] : runs)
    std::ranges::copy(rt::asBytes(run), &into.bytes[at]);
  return true;
}

} // namespace

bool putBack(const data::Buffer &initial, const data::Buffer &trained, const data::Buffer &original,
             data::Buffer &into) {
  const auto inRunsOf = [&](const data::Buffer &before, const data::Buffer &after, size_t bytes) {
    return putRunsBack(rt::asText(before.bytes), rt::asText(after.bytes),
                       rt::asText(original.bytes), bytes, into);
  };
  const size_t rowBytes = sizeof(float) * (original.shape.empty() ? 1 : original.shape.back());
  const auto byRows = [&](const data::Buffer &before, const data::Buffer &after) {
    return inRunsOf(before, after, before.bytes.size()) ||
           (rowBytes != 0 && before.bytes.size() % rowBytes == 0 &&
            inRunsOf(before, after, rowBytes));
  };
  return byRows(initial, trained) ||
         (initial.shape.size() == 2 && byRows(transposed(initial), transposed(trained)));
}

} // namespace gradc::train
