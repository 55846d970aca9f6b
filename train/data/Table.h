// CSV files, as people save them.
#pragma once

#include "train/data/Blob.h"

#include <map>

namespace gradc::data {

/// The cells of a CSV file from its header on, without blank rows. Each row has width() cells.
class Table {
public:
  /// The header is the row that has the most of these names, if any row has one.
  Table(const Blob &file, std::span<const std::string> expectedNames);

  size_t width() const { return columnCount; }
  size_t height() const { return lines.size(); }
  std::string_view cell(size_t row, size_t column) const;
  /// By exact name, or else ignoring case. Without a header, a name is a number from 1.
  std::optional<size_t> findColumn(std::string_view name) const;
  /// Such as `column 2 ('area')`.
  std::string describeColumn(size_t column) const;
  /// The row as a spreadsheet numbers it.
  size_t rowNumber(size_t row) const { return lines[row]; }

  template <typename... Parts>
  [[noreturn]] void refuseCell(size_t row, size_t column, const Parts &...parts) const {
    rt::fail(GRADC_INVALID_DATA, label, ", row ", rowNumber(row), ", ", describeColumn(column),
             ": ", parts...);
  }

  std::string label;
  char delimiter = ',';
  /// Empty if the file has no header.
  std::vector<std::string> names;
  /// How many rows above the header or the data were taken for a title.
  size_t titleRows = 0;
  /// The numbers of the rows between samples that have no values, and are passed over.
  std::vector<size_t> blankRows;

private:
  void addRow(size_t number, std::span<const std::string> cells);
  void findBlankRows();

  size_t columnCount = 0;
  std::multimap<std::string, size_t, std::less<>> byName, byFoldedName;
  std::vector<size_t> lines;
  std::string text;
  /// Where each cell ends in `text`.
  std::vector<size_t> ends;
};

/// In quotes, with control characters spelled out, and cut short if it is long.
std::string inQuotes(std::string_view text);
/// Such as `'a', 'b'`. A long list is cut short.
std::string listed(std::span<const std::string> names);

} // namespace gradc::data
