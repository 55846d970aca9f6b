#include "train/data/Numbers.h"

#include "runtime/platform/Digits.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

namespace gradc::data {
namespace {

struct Reading {
  double value = 0;
  bool hasGroups = false;
};

bool isDigit(char c) { return c >= '0' && c <= '9'; }

bool consume(std::string_view &text, std::string_view prefix) {
  const bool found = text.starts_with(prefix);
  text.remove_prefix(found ? prefix.size() : 0);
  return found;
}

std::string_view takeDigits(std::string_view &text) {
  const std::string_view digits =
      text.substr(0, std::ranges::find_if_not(text, isDigit) - text.begin());
  text.remove_prefix(digits.size());
  return digits;
}

bool isOneOf(std::string_view cell, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) {
    return std::ranges::equal(cell, word, {}, [](unsigned char c) { return std::tolower(c); });
  });
}

/// The number that the cell is if this is the decimal mark. Thousands may be set apart by the other
/// mark, an apostrophe or a space.
std::optional<Reading> readWith(char mark, std::string_view cell) {
  if (uint32_t whole = 0; !cell.empty() && cell.size() < 10 && std::ranges::all_of(cell, isDigit)) {
    std::from_chars(cell.data(), cell.data() + cell.size(), whole);
    return Reading{static_cast<double>(whole)};
  }
  std::string plain = consume(cell, "-") || consume(cell, "\u2212") ? "-" : "";
  if (plain.empty())
    consume(cell, "+");
  const std::string_view lead = takeDigits(cell);
  plain += lead;
  Reading reading;
  for (const std::string_view separator :
       {mark == '.' ? "," : ".", " ", "'", "\u00a0", "\u202f", "\u2009", "\u2019"}) {
    if (!cell.starts_with(separator))
      continue;
    while (consume(cell, separator)) {
      const std::string_view group = takeDigits(cell);
      if (lead.empty() || lead.size() > 3 || lead.front() == '0' || group.size() != 3)
        return std::nullopt;
      plain += group;
    }
    reading.hasGroups = true;
    break;
  }
  if (consume(cell, {&mark, 1}))
    (plain += '.') += takeDigits(cell);
  if (!cell.empty() && (reading.hasGroups || (cell.front() != 'e' && cell.front() != 'E')))
    return std::nullopt;
  plain += cell;
  const std::optional<double> value = rt::parseNumber<double>(plain);
  reading.value = value.value_or(0);
  return value ? std::optional(reading) : std::nullopt;
}

bool hasMark(std::string_view cell) {
  return std::ranges::any_of(cell, [](char c) { return c == '.' || c == ','; });
}

} // namespace

bool looksLikeNumber(std::string_view cell) { return readWith('.', cell) || readWith(',', cell); }

bool isMissing(std::string_view cell) {
  return isOneOf(cell, {"", "na", "n/a", "#n/a", "nan", "null", "?"});
}

std::optional<bool> truthOf(std::string_view cell) {
  return isOneOf(cell, {"true", "false"}) ? std::optional(isOneOf(cell, {"true"})) : std::nullopt;
}

NumberReader::NumberReader(const Table &table, std::span<const size_t> columns, char decimalMark)
    : table(table), chosenMark(decimalMark), byColumn(table.width()) {
  for (size_t row = 0; row < table.height(); ++row) {
    for (const size_t column : columns) {
      if (!hasMark(table.cell(row, column)))
        continue;
      const auto withPoint = readWith('.', table.cell(row, column));
      const auto withComma = readWith(',', table.cell(row, column));
      if (withPoint.has_value() == withComma.has_value())
        continue;
      for (Evidence *evidence : {&byColumn[column], &inFile}) {
        ++(withPoint ? evidence->points : evidence->commas);
        evidence->hasGroups |= (withPoint ? withPoint : withComma)->hasGroups;
      }
    }
  }
}

double NumberReader::read(size_t row, size_t column) const {
  const std::string_view cell = table.cell(row, column);
  const auto withPoint = readWith('.', cell);
  const auto withComma = hasMark(cell) ? readWith(',', cell) : withPoint;
  if (!withPoint && !withComma) {
    if (const auto truth = truthOf(cell))
      return *truth ? 1 : 0;
    if (isMissing(cell))
      table.refuseCell(row, column, "the cell ",
                       cell.empty() ? "is empty" : "has no value, but " + inQuotes(cell),
                       ": fill it in, or remove the row");
    table.refuseCell(row, column, inQuotes(cell),
                     " is not a finite number: correct it, or give the column to --label-column or "
                     "--ignore-column");
  }
  if (withPoint && withComma && withPoint->value == withComma->value)
    return withPoint->value;

  const Evidence &own = byColumn[column];
  char mark = chosenMark != 0 ? chosenMark : own.decimalMark();
  if (mark == 0 && !(withPoint && withComma))
    table.refuseCell(row, column, inQuotes(cell),
                     " is in a column with both decimal points and decimal commas: use one");
  if (mark == 0 && (inFile.points == 0 || inFile.commas == 0))
    mark = inFile.decimalMark();
  // Where 1.234 is a whole number, spreadsheets do not separate cells by commas.
  if (mark == 0 && inFile.commas == 0 && table.delimiter == ',')
    mark = '.';

  const auto &reading = mark == '.' ? withPoint : withComma;
  if (withPoint && withComma &&
      (mark == 0 || (reading->hasGroups && !own.hasGroups && chosenMark == 0)))
    table.refuseCell(row, column, inQuotes(cell), " is ambiguous: it is ", withPoint->value,
                     " with --decimal point, and ", withComma->value, " with --decimal comma");
  if (!reading)
    table.refuseCell(
        row, column, inQuotes(cell), " does not have the decimal ", mark == '.' ? "point" : "comma",
        chosenMark != 0 ? " of --decimal" : " of the rest of its column", ": correct it");
  return reading->value;
}

} // namespace gradc::data
