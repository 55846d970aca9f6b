#include "train/data/Columns.h"

#include "train/data/ClassNames.h"
#include "train/data/Numbers.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <ranges>
#include <set>
#include <utility>

namespace gradc::data {
namespace {

using rt::concat;
using Columns = std::vector<size_t>;

/// How many values a sample has, if the model fixes that.
std::optional<size_t> widthOf(const InputSpec &input) {
  const auto axes = input.axes | std::views::drop(input.sampleAxis ? 1 : 0);
  if (input.axes.empty() || !std::ranges::all_of(axes, &AxisSpec::isFixed))
    return std::nullopt;
  size_t width = 1;
  for (const AxisSpec &axis : axes)
    width *= axis.max;
  return width;
}

class ColumnReader {
public:
  ColumnReader(const Table &table, const TableRequest &request, TableLayout &layout,
               std::vector<std::string> &notes)
      : table(table), request(request), layout(layout), notes(notes), isTaken(table.width()) {}

  Arrays read() {
    if (table.titleRows != 0)
      note("starts with a title of ", table.titleRows, table.titleRows == 1 ? " row" : " rows");
    if (table.names.empty())
      note("has no header, so row ", table.rowNumber(0), " is its first sample");
    if (const std::vector<size_t> &rows = table.blankRows; !rows.empty())
      note("has no values in row ", rows.front(),
           rows.size() > 1 ? concat(" and ", rows.size() - 1, " more") : "",
           ", so no sample comes from there");
    leaveOutColumns();
    assignLabels();
    assignByName();
    assignTheRest();

    Columns numeric;
    for (const auto &[input, columns] : assigned)
      if (!hasClassNames(*input, columns))
        numeric.insert(numeric.end(), columns.begin(), columns.end());
    const NumberReader numbers(table, numeric, layout.decimalMark);
    Arrays arrays;
    for (const auto &[input, columns] : assigned)
      arrays[input->name] =
          arrayOf(hasClassNames(*input, columns) ? readClasses(*input, columns.front())
                                                 : readNumbers(*input, columns, numbers));
    for (const auto &[input, columns] : assigned)
      requireWidth(*input, columns);
    if (endsWithTotals(numeric, numbers))
      table.refuseCell(table.height() - 1, std::ranges::min(numeric),
                       "each number in this row is the total of its column: remove the row, or "
                       "move it up if it is a sample");
    return arrays;
  }

private:
  template <typename... Parts>
  void note(const Parts &...parts) {
    notes.push_back(concat(table.label, " ", parts...));
  }
  template <typename... Parts>
  [[noreturn]] void refuse(const Parts &...parts) const {
    rt::fail(GRADC_INVALID_DATA, table.label, " ", parts...);
  }

  std::vector<std::string> namesOf(const Columns &columns) const {
    std::vector<std::string> names;
    for (const size_t column : columns)
      names.push_back(table.names.empty() ? concat(column + 1) : table.names[column]);
    return names;
  }

  bool isLabel(const InputSpec &input) const {
    return input.lossOnly || input.name == request.labelInput;
  }
  bool isAssigned(const InputSpec &input) const {
    return std::ranges::any_of(assigned, [&](const auto &pair) { return pair.first == &input; });
  }
  bool isEmpty(size_t column) const {
    return std::ranges::all_of(std::views::iota(size_t{0}, table.height()),
                               [&](size_t row) { return table.cell(row, column).empty(); });
  }

  void assign(const InputSpec &input, const Columns &columns) {
    for (const size_t column : columns)
      isTaken[column] = true;
    // A file to predict from may have a column for labels that are not known yet.
    if (isLabel(input) && !request.isTrainingData &&
        std::ranges::all_of(columns, [&](size_t column) { return isEmpty(column); }))
      return;
    assigned.emplace_back(&input, columns);
    note("feeds '", input.name, "' from ",
         columns.size() == 1 ? "the column " : concat(columns.size(), " columns: "),
         listed(namesOf(columns)));
    if (!isLabel(input) && !table.names.empty())
      layout.columnsOf.try_emplace(input.name, namesOf(columns));
  }

  /// All of these columns, or none if the table has none of them and may do without.
  Columns findAll(std::span<const std::string> names, bool isRequired,
                  std::string_view purpose) const {
    Columns columns;
    std::set<size_t> seen;
    const std::string *missing = nullptr;
    for (const std::string &name : names) {
      const auto column = table.findColumn(name);
      if (column && !isTaken[*column] && seen.insert(*column).second)
        columns.push_back(*column);
      else if (missing == nullptr)
        missing = &name;
    }
    if (missing != nullptr && (isRequired || !columns.empty()))
      refuse("has no column ", inQuotes(*missing), " ", purpose, ": ",
             table.names.empty()
                 ? concat("it has no header, so its columns go by the numbers 1 to ", table.width())
                 : "its columns are " + listed(table.names));
    return columns;
  }

  void leaveOutColumns() {
    for (const std::string &name : layout.ignoredColumns) {
      if (const auto column = table.findColumn(name))
        isTaken[*column] = true;
      else if (request.isTrainingData)
        notes.push_back(
            concat("warning: ", table.label, " has no column ", inQuotes(name), " to ignore"));
    }
    for (size_t column = 0; column < table.names.size(); ++column) {
      if (!table.names[column].empty() || isTaken[column])
        continue;
      // pandas and R write the names of the rows first.
      if (column != 0 && !isEmpty(column))
        refuse("has no name for column ", column + 1, " in its header: name it, or remove it");
      isTaken[column] = true;
      note("has no name for column ", column + 1, ", which is left out");
    }
  }

  /// Without a header, only the number of columns tells that the labels were left out.
  bool hasNoRoomForLabels() const {
    size_t needed = 0;
    for (const InputSpec &input : request.inputs)
      needed += isLabel(input) || input.optional ? 0 : widthOf(input).value_or(0);
    return table.names.empty() && std::cmp_equal(needed, std::ranges::count(isTaken, false));
  }

  void assignLabels() {
    if (!request.isTrainingData && hasNoRoomForLabels())
      return;
    const auto input = std::ranges::find(request.inputs, request.labelInput, &InputSpec::name);
    const bool isWanted = input != request.inputs.end();
    const bool isRequired = isWanted && request.isTrainingData && request.assignedInput.empty();
    const Columns columns = findAll(layout.labelColumns, isRequired, "for the labels");
    if (isWanted && !columns.empty())
      assign(*input, columns);
    for (const size_t column : columns)
      isTaken[column] = true;
  }

  void assignByName() {
    if (table.names.empty())
      return;
    const auto others =
        std::ranges::count_if(request.inputs, [&](const auto &input) { return !isLabel(input); });
    for (const InputSpec &input : request.inputs) {
      if (isAssigned(input))
        continue;
      // The only input may be called `x`, as one of its columns is.
      const bool goesByName = isLabel(input) || others > 1;
      if (const auto known = layout.columnsOf.find(input.name); known != layout.columnsOf.end())
        assign(input, findAll(known->second, true, "as the training data had"));
      else if (goesByName)
        if (const auto own = table.findColumn(input.name); own && !isTaken[*own])
          assign(input, {*own});
    }
  }

  void assignTheRest() {
    Columns rest;
    for (size_t column = 0; column < table.width(); ++column)
      if (!isTaken[column])
        rest.push_back(column);
    std::vector<const InputSpec *> takers;
    for (const InputSpec &input : request.inputs)
      if (!isAssigned(input) &&
          (request.assignedInput.empty() ? !isLabel(input) && !input.optional
                                         : input.name == request.assignedInput))
        takers.push_back(&input);
    if (rest.empty())
      return;
    if (takers.size() > 1)
      refuse("has the columns ", listed(namesOf(rest)), ", and both '", takers[0]->name, "' and '",
             takers[1]->name,
             "' need data: name a column as each input, or give one file to each as NAME=FILE");
    if (takers.empty())
      note("has columns that feed nothing: ", listed(namesOf(rest)));
    else
      assign(*takers.front(), rest);
  }

  void requireWidth(const InputSpec &input, const Columns &columns) const {
    const size_t width = widthOf(input).value_or(columns.size());
    if (width != columns.size())
      refuse("has ", columns.size(), columns.size() == 1 ? " column" : " columns", " for '",
             input.name, "', which takes ", width, ": ", listed(namesOf(columns)),
             isLabel(input)
                 ? ". Give --label-column for each output, or --loss cross-entropy for classes"
             : width < columns.size() ? ". Name the others with --label-column or --ignore-column"
                                      : "");
  }

  bool hasClassNames(const InputSpec &input, const Columns &columns) const {
    return input.takesClassNames && columns.size() == 1 &&
           (!layout.classes.empty() || holdsNames(table, columns.front()));
  }

  std::vector<double> readClasses(const InputSpec &input, size_t column) {
    const std::vector<std::string> &classes = layout.classes;
    if (classes.empty() && !request.isTrainingData)
      table.refuseCell(0, column, inQuotes(table.cell(0, column)),
                       " is the name of a class, and only a checkpoint that was trained on names "
                       "knows its number");
    if (classes.empty())
      layout.classes = learnClasses(table, column);
    if (request.isTrainingData)
      note("has ", classes.size(), " classes, numbered from 0: ", listed(classes));

    std::vector<double> values = numberClasses(table, column, classes);
    if (const auto row = rowOfLoneClass(values, classes.size()); row && request.isTrainingData)
      notes.push_back(concat("warning: ", table.label, " has the class ",
                             inQuotes(table.cell(*row, column)), " only in row ",
                             table.rowNumber(*row), ": is it misspelled?"));
    const int64_t limit = input.indexLimit.value_or(std::ssize(classes));
    if (std::ssize(classes) > limit)
      refuse("has ", classes.size(), " classes in ", table.describeColumn(column),
             ", and the model has ", limit, ": give --classes ", classes.size(),
             ", or correct the names: ", listed(classes));
    if (std::ssize(classes) < limit && request.isTrainingData)
      notes.push_back(concat("warning: the model has ", limit, " classes, and the data ",
                             classes.size(), ": --classes ", classes.size(), " gives it as many"));
    return values;
  }

  std::vector<double> readNumbers(const InputSpec &input, const Columns &columns,
                                  const NumberReader &numbers) const {
    constexpr double exactIntegers = 0x1p53;
    if (isLabel(input) && holdsNames(table, columns.front()) &&
        !truthOf(table.cell(0, columns.front())))
      refuse("has words in ", table.describeColumn(columns.front()), ", and '", input.name,
             "' takes numbers: for classes, give one --label-column and --loss cross-entropy");
    const bool isWhole = !rt::isFloat(input.type);
    std::vector<double> values;
    values.reserve(table.height() * columns.size());
    for (size_t row = 0; row < table.height(); ++row) {
      for (const size_t column : columns) {
        const double value = values.emplace_back(numbers.read(row, column));
        const auto refuseValue = [&](const auto &...parts) {
          table.refuseCell(row, column, inQuotes(table.cell(row, column)), parts...);
        };
        if (isWhole ? value != std::trunc(value) || std::abs(value) >= exactIntegers
                    : input.type != GRADC_FLOAT64 &&
                          std::abs(value) > std::numeric_limits<float>::max())
          refuseValue(" does not fit '", input.name, "', which is ", input.type);
        if (!input.indexLimit || value == input.ignoredIndex)
          continue;
        if (const auto last = static_cast<double>(*input.indexLimit - 1); value < 0 || value > last)
          refuseValue(value < 0 ? " is too small for '" : " is too large for '", input.name,
                      "', which takes 0 to ", *input.indexLimit - 1,
                      ": number the classes from 0, name them, or give --classes");
      }
    }
    for (size_t at = 0; at < columns.size() && request.isTrainingData && !isWhole; ++at)
      requirePrecision(input, columns[at], std::span(values).subspan(at), columns.size());
    return values;
  }

  /// Large numbers that differ little, such as times, may all round to a few values of the input.
  void requirePrecision(const InputSpec &input, size_t column, std::span<const double> values,
                        size_t stride) const {
    constexpr double allowedShare = 0.05;
    double mean = 0;
    for (size_t row = 0; row < table.height(); ++row)
      mean += (values[row * stride] - values.front()) / static_cast<double>(table.height());
    double spread = 0;
    double lost = 0;

    for (size_t row = 0; row < table.height(); ++row) {
      const double value = values[row * stride];
      std::array<std::byte, sizeof(double)> rounded{};
      rt::storeFloat(input.type, rounded.data(), value);
      const double error = rt::loadFloat(input.type, rounded.data()) - value;
      spread += std::pow(value - values.front() - mean, 2);
      lost += error * error;
    }
    // The last digits of a double are a calculation's noise, and no variation.
    constexpr double noise = 1e-12;
    const bool varies =
        std::sqrt(spread / static_cast<double>(table.height())) > noise * std::abs(values.front());
    if (varies && lost > allowedShare * allowedShare * spread)
      refuse("has numbers in ", table.describeColumn(column), " whose differences '", input.name,
             "' cannot hold, since it is ", input.type, ": subtract a number near ",
             inQuotes(table.cell(0, column)), " from the column, or give --ignore-column");
  }

  /// A spreadsheet's last row may hold sums, which would pass for a sample.
  bool endsWithTotals(const Columns &columns, const NumberReader &numbers) const {
    constexpr double rounding = 1e-3;
    const size_t last = table.height() - 1;
    bool isTelling = false; // A sum of two terms may well be chance.
    const auto isTotal = [&](size_t column) {
      double sum = 0;
      size_t terms = 0;
      for (size_t row = 0; row < last; ++row) {
        const double value = numbers.read(row, column);
        sum += value;
        terms += value == 0 ? 0 : 1;
      }
      isTelling |= terms > 2 && sum != 0;
      return std::abs(numbers.read(last, column) - sum) <= rounding * std::abs(sum);
    };
    return columns.size() > 1 && std::ranges::all_of(columns, isTotal) && isTelling;
  }

  Array arrayOf(std::vector<double> values) const {
    const auto owner = std::make_shared<std::vector<double>>(std::move(values));
    const auto height = static_cast<int64_t>(table.height());
    return {.label = table.label,
            .type = GRADC_FLOAT64,
            .shape = {height, std::ssize(*owner) / height},
            .data = std::as_bytes(std::span(*owner)),
            .owner = owner};
  }

  const Table &table;
  const TableRequest &request;
  TableLayout &layout;
  std::vector<std::string> &notes;
  std::vector<bool> isTaken;
  std::vector<std::pair<const InputSpec *, Columns>> assigned;
};

} // namespace

Arrays readColumns(const Table &table, const TableRequest &request, TableLayout &layout,
                   std::vector<std::string> &notes) {
  return ColumnReader(table, request, layout, notes).read();
}

} // namespace gradc::data
