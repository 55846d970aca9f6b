#include "train/data/Table.h"

#include "train/data/Numbers.h"
#include "train/data/Text.h"

#include <algorithm>
#include <charconv>
#include <csv.h>
#include <functional>
#include <set>
#include <utility>

namespace gradc::data {
namespace {

/// The dialect and the header are found in this many rows.
constexpr size_t sampleRows = 200;
constexpr size_t maxColumns = 1 << 20;

/// Its cells, without the empty ones at the end.
struct Row {
  size_t number = 1;
  std::vector<std::string> cells;
};

std::string_view trimmed(std::string_view cell) {
  for (size_t before = 0; std::exchange(before, cell.size()) != cell.size();) {
    for (const std::string_view space : {" ", "\t", "\u00a0", "\u200b", "\ufeff"}) {
      cell.remove_prefix(cell.starts_with(space) ? space.size() : 0);
      cell.remove_suffix(cell.ends_with(space) ? space.size() : 0);
    }
  }
  return cell;
}

/// Takes the rows of a text from libcsv, one after another.
class Parser {
public:
  Parser(std::string_view text, char delimiter, const std::string &label)
      : rest(text), label(label) {
    csv_init(&parser, lenient);
    csv_set_delim(&parser, delimiter);
  }
  Parser(const Parser &) = delete;
  Parser &operator=(const Parser &) = delete;
  ~Parser() { csv_free(&parser); }

  /// From here on, a quote out of place is an error. In a title it is not.
  void beStrict() { csv_set_opts(&parser, lenient | CSV_STRICT | CSV_STRICT_FINI); }

  /// The next row that is not blank, or null at the end. `keepsEmptyCell` counts a row of just
  /// `""`.
  const Row *next(bool keepsEmptyCell = false) {
    do {
      row.number += std::exchange(isComplete, false) ? 1 : 0;
      row.cells.clear();
      while (!isComplete && !rest.empty())
        feedLine();
      if (!isComplete && csv_fini(&parser, addCell, endRow, this) != 0)
        refuse("a quote is never closed");
      if (keepsEmptyCell && row.cells.size() == 1)
        break;
      while (!row.cells.empty() && row.cells.back().empty())
        row.cells.pop_back();
    } while (row.cells.empty() && !rest.empty());
    return row.cells.empty() ? nullptr : &row;
  }

private:
  static constexpr unsigned char lenient = CSV_REPALL_NL;

  [[noreturn]] void refuse(std::string_view problem) const {
    rt::fail(GRADC_INVALID_FILE, label, ", row ", row.number, ", column ", row.cells.size() + 1,
             ": ", problem);
  }

  void feedLine() {
    const auto isBreak = [](char c) { return c == '\n' || c == '\r'; };
    const size_t size =
        std::min<size_t>(std::ranges::find_if(rest, isBreak) - rest.begin() + 1, rest.size());
    // A buffer that grows by a fixed step would take quadratic time for one huge cell.
    csv_set_blk_size(&parser, std::max(size, csv_get_buffer_size(&parser)));
    if (csv_parse(&parser, rest.data(), size, addCell, endRow, this) != size)
      refuse("a quote is out of place: put the cell in quotes, and double the quotes inside it");
    if (row.cells.size() > maxColumns)
      refuse("the row passes the limit of 2^20 columns");
    rest.remove_prefix(size + (isComplete && rest.substr(size - 1).starts_with("\r\n") ? 1 : 0));
  }

  static void addCell(void *data, size_t size, void *self) {
    if (auto &cells = static_cast<Parser *>(self)->row.cells; cells.size() <= maxColumns)
      cells.emplace_back(trimmed({static_cast<const char *>(data), size}));
  }
  static void endRow(int, void *self) { static_cast<Parser *>(self)->isComplete = true; }

  csv_parser parser{};
  std::string_view rest;
  const std::string &label;
  Row row;
  bool isComplete = false;
};

using Rows = std::vector<Row>;

Rows firstRows(std::string_view text, char delimiter, const std::string &label) {
  constexpr size_t sampleCells = 1 << 20;
  Parser parser(text, delimiter, label);
  Rows rows;
  size_t cells = 0;
  for (const Row *row; rows.size() < sampleRows && (cells < sampleCells || rows.size() < 3) &&
                       (row = parser.next()) != nullptr;
       cells += row->cells.size())
    rows.push_back(*row);
  return rows;
}

/// That of the most rows. The wider wins a tie.
size_t usualWidth(const Rows &rows) {
  std::map<size_t, size_t, std::greater<>> counts{{0, 0}};
  for (const Row &row : rows)
    ++counts[row.cells.size()];
  return std::ranges::max_element(counts, {}, [](const auto &item) { return item.second; })->first;
}

/// The one that cuts the rows into the largest share of numbers.
char findDelimiter(std::string_view text, const std::string &label) {
  constexpr std::string_view hint = "sep="; // Excel's
  if (const size_t size = hint.size();
      text.starts_with(hint) && text.find_first_of("\r\n") == size + 1)
    return text[size];
  char best = ',';
  double bestShare = -1;
  for (const char delimiter : {'\t', ';', ',', '|', ' '}) {
    const Rows rows = firstRows(text, delimiter, label);
    double numbers = 0;
    double cells = 0;
    for (const Row &row : rows) {
      numbers += static_cast<double>(std::ranges::count_if(row.cells, looksLikeNumber));
      cells += static_cast<double>(row.cells.size());
    }
    if (usualWidth(rows) > 1 && numbers / cells > bestShare &&
        (delimiter != ' ' || bestShare < 0)) {
      best = delimiter;
      bestShare = numbers / cells;
    }
  }
  return best;
}

bool hasValues(const Row &row) {
  return std::ranges::any_of(row.cells, [](const std::string &cell) {
    return looksLikeNumber(cell) || truthOf(cell) || (!cell.empty() && isMissing(cell));
  });
}

/// pandas calls columns without names 0, 1, 2 and so on.
bool countsColumns(std::span<const Row> rows) {
  const auto hasFraction = [](const std::string &cell) {
    return cell.find_first_of(".,") != std::string::npos;
  };
  size_t next = 0;
  return rows.size() > 1 && rows[0].cells.size() > 1 &&
         std::ranges::all_of(rows[0].cells,
                             [&](const std::string &cell) {
                               return (cell.empty() && &cell == rows[0].cells.data()) ||
                                      cell == std::to_string(next++);
                             }) &&
         std::ranges::all_of(rows.subspan(1), [&](const Row &row) {
           return std::ranges::any_of(row.cells, hasFraction);
         });
}

/// In a table of one column, such a cell below another row of words is no header under a title.
bool mayBeSpoiledNumber(const std::string &cell) {
  return cell.find_first_of("#0123456789") != std::string::npos ||
         foldCase(cell).ends_with("inf") || foldCase(cell).ends_with("infinity");
}

struct Start {
  size_t row = 0;
  bool isHeader = false;
};

Start findStart(const Rows &rows, std::span<const std::string> expectedNames) {
  const size_t width = usualWidth(rows);
  const auto isWide = [&](const Row &row) { return row.cells.size() >= width; };
  const auto data = std::ranges::find_if(
      rows, [&](const Row &row) { return row.cells.size() == width && hasValues(row); });

  std::set<std::string> expected;
  for (const std::string &name : expectedNames)
    expected.insert(foldCase(name));
  const auto isExpected = [&](const std::string &cell) {
    return !looksLikeNumber(cell) && expected.contains(foldCase(cell));
  };
  // A title may have a name in it too, or look like data.
  auto header = rows.end();
  std::ptrdiff_t mostNames = 1;
  for (auto row = rows.begin(); row != rows.end() && (row <= data || header == rows.end()); ++row) {
    const std::ptrdiff_t names = std::ranges::count_if(row->cells, isExpected);
    const bool isData =
        hasValues(*row) && (row > data || (header != rows.end() && header + 1 == row));
    if (isWide(*row) && names >= mostNames + (isData ? 1 : 0)) {
      header = row;
      mostNames = names;
    }
  }
  // Names may be numbers, such as years, which make a header only if the row has nothing else.
  const auto isAllExpected = [&](const Row &row) {
    const std::set<std::string> cells(row.cells.begin(), row.cells.end());
    return cells.size() == width && width > 1 && std::ranges::includes(expected, cells);
  };
  if (header == rows.end() && data != rows.end() &&
      (isAllExpected(*data) || countsColumns({data, rows.end()})))
    header = data;
  const auto isSpoiled = [&](auto row) {
    return width == 1 && row != rows.begin() && row[-1].number + 1 == row->number &&
           mayBeSpoiledNumber(row->cells.front());
  };
  for (auto row = data; header == rows.end() && data != rows.end() && row != rows.begin();)
    if (--row; !hasValues(*row) && !isSpoiled(row) &&
               (isWide(*row) || (row->cells.size() > 1 && row + 1 == data)))
      header = row;
  if (header != rows.end())
    return {static_cast<size_t>(header - rows.begin()), true};
  // A row with a number in it is never taken for a title here, since it may be damaged data.
  const auto first = std::ranges::find_if(rows, hasValues);
  return first == rows.end() ? Start{0, true} : Start{static_cast<size_t>(first - rows.begin())};
}

} // namespace

Table::Table(const Blob &file, std::span<const std::string> expectedNames) : label(file.label) {
  const std::string decoded = decodeText(file);
  delimiter = findDelimiter(decoded, label);
  const Rows sample = firstRows(decoded, delimiter, label);
  const Start start = findStart(sample, expectedNames);
  titleRows = start.row;

  Parser parser(decoded, delimiter, label);
  for (size_t row = 0; row < titleRows; ++row)
    parser.next();
  parser.beStrict();
  if (const Row *header = start.isHeader ? parser.next() : nullptr) {
    names = header->cells;
    // NumPy writes the header as a comment.
    if (delimiter == ' ' && names.size() > 1 && names.front() == "#")
      names.erase(names.begin());
    else if (names.front().starts_with("# "))
      names.front().erase(0, 2);
    for (size_t column = 0; column < names.size(); ++column) {
      byName.emplace(names[column], column);
      byFoldedName.emplace(foldCase(names[column]), column);
    }
  }
  columnCount = names.empty() ? usualWidth(sample) : names.size();
  while (const Row *row = parser.next(width() == 1)) {
    addRow(row->number, row->cells);
    // Rows that lack most of their cells would take memory out of all proportion.
    if (ends.size() > decoded.size() + columnCount)
      refuseCell(height() - 1, row->cells.size(), "the cell is missing, as are too many others");
  }
  if (height() == 0)
    file.refuse("is text, but has no row of data: a CSV table needs one below its header");
  findBlankRows();
}

void Table::findBlankRows() {
  // Some programs leave a blank line after every row.
  size_t spacing = SIZE_MAX;
  for (size_t row = 1; row < height(); ++row)
    spacing = std::min(spacing, height() > 2 ? lines[row] - lines[row - 1] : 1);
  for (size_t row = 1; row < height(); ++row)
    if (lines[row] - lines[row - 1] > spacing)
      blankRows.push_back(lines[row - 1] + spacing);
  if (width() == 1 && !blankRows.empty())
    rt::fail(GRADC_INVALID_DATA, label, ", row ", blankRows.front(), ", ", describeColumn(0),
             ": the cell is empty: fill it in, or remove the row");
}

void Table::addRow(size_t number, std::span<const std::string> cells) {
  lines.push_back(number);
  if (cells.size() == 1 && width() > 2 && !looksLikeNumber(cells.front()))
    refuseCell(height() - 1, 0, inQuotes(cells.front()),
               " is alone in its row: remove the row if it is a note, or fill it in");
  if (cells.size() > width())
    refuseCell(height() - 1, width(), "the row has ", cells.size(), " cells, and ",
               names.empty() ? "most have " : "the header has ", width(),
               ": name every column, and put a cell in quotes if it holds a ",
               inQuotes({&delimiter, 1}));
  for (size_t column = 0; column < width(); ++column) {
    text += column < cells.size() ? std::string_view(cells[column]) : "";
    ends.push_back(text.size());
  }
}

std::string_view Table::cell(size_t row, size_t column) const {
  const size_t index = (row * width()) + column;
  const size_t begin = index == 0 ? 0 : ends[index - 1];
  return std::string_view(text).substr(begin, ends[index] - begin);
}

std::optional<size_t> Table::findColumn(std::string_view name) const {
  name = trimmed(name);
  if (size_t number = 0; names.empty()) {
    const auto parsed = std::from_chars(name.data(), name.data() + name.size(), number);
    const bool isNumber = parsed.ptr == name.data() + name.size();
    return isNumber && number >= 1 && number <= width() ? std::optional(number - 1) : std::nullopt;
  }
  const auto [first, end] =
      byName.contains(name) ? byName.equal_range(name) : byFoldedName.equal_range(foldCase(name));
  if (first == end)
    return std::nullopt;
  if (const auto second = std::next(first); second != end)
    rt::fail(GRADC_INVALID_FILE, label, " has both ", describeColumn(first->second), " and ",
             describeColumn(second->second), ": rename one");
  return first->second;
}

std::string Table::describeColumn(size_t column) const {
  const bool isNamed = column < names.size() && !names[column].empty();
  return rt::concat("column ", column + 1, isNamed ? " (" + inQuotes(names[column]) + ")" : "");
}

std::string inQuotes(std::string_view text) {
  constexpr size_t longest = 60;
  size_t size = std::min(text.size(), longest);
  while (size < text.size() && (text[size] & 0xc0) == 0x80) // Not within a character.
    ++size;
  std::string quoted = "'";
  for (const unsigned char c : text.substr(0, size)) {
    constexpr std::string_view hex = "0123456789abcdef";
    quoted += c < ' ' ? std::string{'\\', 'x', hex[c / 16], hex[c % 16]}
                      : std::string(1, static_cast<char>(c));
  }
  return quoted + (size < text.size() ? "...'" : "'");
}

std::string listed(std::span<const std::string> names) {
  constexpr size_t longest = 300;
  std::string text;
  size_t count = 0;
  for (; count < names.size() && text.size() < longest; ++count)
    text += (count == 0 ? "'" : ", '") + names[count].substr(0, longest) + "'";
  return names.empty() ? "none"
                       : rt::concat(text, count < names.size()
                                              ? rt::concat(" and ", names.size() - count, " more")
                                              : "");
}

} // namespace gradc::data
