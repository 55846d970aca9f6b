#include "train/data/Ragged.h"

#include "train/data/Table.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace gradc::data {
namespace {

using namespace rt;

std::vector<int64_t> integersOf(const Array &array) {
  std::vector<int64_t> values(elementCount(array.shape));
  array.read(0, values.size(), GRADC_INT64, reinterpret_cast<std::byte *>(values.data()));
  return values;
}

void joinEach(TensorFile &file, std::string_view suffix, const auto &join) {
  for (auto &[name, open] : file) {
    if (auto beside = file.extract(concat(name, suffix)))
      open = [own = open, other = beside.mapped(), join] { return join(own(), other()); };
  }
}

Array withLengths(Array array, const Array &lengths) {
  if (lengths.shape.size() != 1 || array.shape.empty() || array.starts ||
      (array.columnMajor && array.shape.size() > 1))
    fail(GRADC_INVALID_FILE, lengths.label, " must be a vector, and ", array.label,
         " the samples one after another in C order");
  std::vector<int64_t> starts{0};
  int64_t longest = 0;
  for (const int64_t length : integersOf(lengths)) {
    if (length < 0 || length > array.shape.front() - starts.back())
      break;
    starts.push_back(starts.back() + length);
    longest = std::max(longest, length);
  }
  if (std::ssize(starts) != lengths.shape.front() + 1 || starts.back() != array.shape.front())
    fail(GRADC_INVALID_FILE, lengths.label, " does not add up to the ", array.shape.front(),
         " places of ", array.label, ": write the file again");
  array.shape.front() = longest;
  array.shape.insert(array.shape.begin(), lengths.shape.front());
  array.starts = std::make_shared<std::vector<int64_t>>(std::move(starts));
  return array;
}

std::vector<std::string> namesIn(const Array &text) {
  const auto names = nlohmann::json::parse(
      asText(text.data), [](int depth, auto, auto &) { return depth < 2; }, false);
  if (!names.is_array() || !std::ranges::all_of(names, &nlohmann::json::is_string))
    fail(GRADC_INVALID_FILE, text.label, " must be the bytes of a JSON list of names");
  return names;
}

Array renumbered(Array labels, std::span<const std::string> own,
                 std::span<const std::string> classes) {
  const auto values = std::make_shared<std::vector<int64_t>>(integersOf(labels.stored()));
  for (int64_t &label : *values) {
    if (label < 0)
      continue;
    if (label >= std::ssize(own))
      fail(GRADC_INVALID_FILE, labels.label, " has the label ", label, ", and names ", own.size(),
           " classes");
    const auto found = std::ranges::find(classes, own[label]);
    if (found == classes.end())
      fail(GRADC_INVALID_DATA, labels.label, " has the class ", inQuotes(own[label]),
           ", which is not among those of the training data: ", listed(classes));
    label = found - classes.begin();
  }
  return {.label = labels.label,
          .type = GRADC_INT64,
          .shape = labels.shape,
          .data = std::as_bytes(std::span(*values)),
          .owner = values,
          .starts = labels.starts};
}

} // namespace

void joinLengths(TensorFile &file) { joinEach(file, ".lengths", withLengths); }

void joinClasses(TensorFile &file, std::vector<std::string> &classes) {
  joinEach(file, ".classes", [&classes](const Array &labels, const Array &text) {
    const std::vector<std::string> own = namesIn(text);
    if (classes.empty())
      classes = own;
    return own == classes ? labels : renumbered(labels, own, classes);
  });
}

Array maskOf(const Array &tokens) {
  const auto ones = std::make_shared<std::vector<std::byte>>(tokens.starts->back(), std::byte{1});
  return {.label = "the mask of " + tokens.label,
          .type = GRADC_UINT8,
          .shape = {tokens.shape[0], tokens.shape[1]},
          .data = *ones,
          .owner = ones,
          .starts = tokens.starts};
}

} // namespace gradc::data
