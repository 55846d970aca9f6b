#include "train/data/ClassNames.h"

#include "train/data/Numbers.h"
#include "train/data/Text.h"

#include <algorithm>

namespace gradc::data {
namespace {

/// The same for names that a reader would take for one.
std::string likenessOf(std::string_view name) {
  std::string folded = foldCase(name);
  return folded.erase(folded.find_last_not_of(".,; ") + 1);
}

} // namespace

bool holdsNames(const Table &table, size_t column) {
  size_t words = 0;
  size_t numbers = 0;
  for (size_t row = 0; row < table.height(); ++row)
    if (const std::string_view cell = table.cell(row, column); !isMissing(cell))
      ++(looksLikeNumber(cell) ? numbers : words);
  return words > numbers;
}

std::vector<std::string> learnClasses(const Table &table, size_t column) {
  std::vector<std::string> classes;
  std::map<std::string, size_t> firstRows;
  for (size_t row = 0; row < table.height(); ++row) {
    const std::string_view cell = table.cell(row, column);
    if (isMissing(cell))
      continue;
    if (std::ranges::any_of(cell, [](unsigned char c) { return c < ' '; }))
      table.refuseCell(row, column, inQuotes(cell),
                       " has a line break, a tab or another control character: look for a stray "
                       "quote");
    const auto [first, isNew] = firstRows.try_emplace(likenessOf(cell), row);
    const std::string_view earlier = table.cell(first->second, column);
    if (isNew)
      classes.push_back(composed(cell));
    else if (cell != earlier && composed(cell) != composed(earlier))
      table.refuseCell(row, column, inQuotes(cell), " is ambiguous, since row ",
                       table.rowNumber(first->second), " has ", inQuotes(earlier),
                       ": spell each class one way, or rename one if they differ");
  }
  std::ranges::sort(classes);
  return classes;
}

std::vector<double> numberClasses(const Table &table, size_t column,
                                  std::span<const std::string> classes) {
  std::map<std::string_view, size_t> indices;
  for (size_t index = 0; index < classes.size(); ++index)
    indices.try_emplace(classes[index], index);
  std::vector<double> values;
  for (size_t row = 0; row < table.height(); ++row) {
    const std::string_view cell = table.cell(row, column);
    if (isMissing(cell))
      table.refuseCell(row, column,
                       cell.empty() ? "the cell is empty" : inQuotes(cell) + " stands for no value",
                       ": fill in its class, or remove the row");
    const auto found = indices.find(composed(cell));
    if (found == indices.end())
      table.refuseCell(row, column, inQuotes(cell),
                       " is not among the classes of the training data: ", listed(classes));
    values.push_back(static_cast<double>(found->second));
  }
  return values;
}

std::optional<size_t> rowOfLoneClass(std::span<const double> numbers, size_t classCount) {
  constexpr size_t many = 5;
  std::vector<size_t> counts(classCount);
  for (const double number : numbers)
    ++counts[static_cast<size_t>(number)];
  for (size_t row = 0; row < numbers.size() && numbers.size() >= many * classCount; ++row)
    if (counts[static_cast<size_t>(numbers[row])] == 1)
      return row;
  return std::nullopt;
}

} // namespace gradc::data
