// Numbers in the cells of a table, with either decimal mark.
#pragma once

#include "train/data/Table.h"

namespace gradc::data {

/// Whether some convention reads it as a number.
bool looksLikeNumber(std::string_view cell);
/// Whether it is empty, or stands for a missing value as `NA` does.
bool isMissing(std::string_view cell);
/// Empty unless it is `true` or `false`.
std::optional<bool> truthOf(std::string_view cell);

/// Reads columns of a table. A cell such as `1,234` is read only where others show what it means.
class NumberReader {
public:
  /// `columns` are those that hold numbers. `decimalMark` is 0 unless the user chose one.
  NumberReader(const Table &table, std::span<const size_t> columns, char decimalMark);

  /// Fails for what is not a finite number.
  double read(size_t row, size_t column) const;

private:
  /// What the cells that have just one reading say.
  struct Evidence {
    size_t points = 0;
    size_t commas = 0;
    bool hasGroups = false;

    char decimalMark() const { return points == commas ? '\0' : (points > commas ? '.' : ','); }
  };

  const Table &table;
  char chosenMark;
  std::vector<Evidence> byColumn;
  Evidence inFile;
};

} // namespace gradc::data
