#include "train/data/DataFiles.h"

#include "runtime/platform/Paths.h"
#include "train/data/Ragged.h"
#include "train/data/TensorFile.h"
#include "train/data/Text.h"
#include "train/data/WatchedFile.h"
#include "train/data/pictures/Folder.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace gradc::data {

using namespace rt;

struct DataFiles::Source {
  Source(const std::string &text, std::span<const InputSpec> inputs, std::optional<int64_t> room);

  std::string input; ///< Empty unless it is given as NAME=.
  std::string path;
  std::optional<std::string> tensor;
  bool hasPictures = false;
  Blob contents;
};

namespace {

std::string namesOf(std::span<const InputSpec> inputs) {
  std::vector<std::string> names;
  for (const InputSpec &input : inputs)
    names.push_back(input.name);
  return listed(names);
}

std::string namesIn(const TensorFile &file) {
  std::vector<std::string> names;
  for (const auto &item : file)
    names.push_back(item.first);
  return listed(names);
}

bool isNeeded(const InputSpec &input) { return !input.lossOnly && !input.optional; }

/// The first that the loss adds, or else the model's own.
std::string labelInputOf(std::span<const InputSpec> inputs) {
  auto found = std::ranges::find_if(inputs, &InputSpec::lossOnly);
  if (found == inputs.end())
    found = std::ranges::find_if(inputs, &InputSpec::isOwnLabels);
  return found == inputs.end() ? "" : found->name;
}

Array openAssigned(const TensorFile &file, const std::string &name, const std::string &path,
                   const std::optional<std::string> &tensor) {
  const auto found = !tensor && file.size() == 1 ? file.begin() : file.find(tensor.value_or(name));
  if (found == file.end())
    fail(GRADC_INVALID_ARGUMENT, "'", path, "' has no tensor '", tensor.value_or(name),
         "': choose one of ", namesIn(file), " as ", name, "=", path, ":TENSOR");
  return found->second();
}

/// The arrays that are named as the inputs. One without a name feeds the only input.
Arrays openNamed(const TensorFile &file, const std::string &path,
                 std::span<const InputSpec> inputs) {
  Arrays arrays;
  for (const InputSpec &input : inputs)
    if (const auto found = file.find(input.name); found != file.end())
      arrays[input.name] = found->second();
  if (const auto found = file.find(""); found != file.end()) {
    if (std::ranges::count_if(inputs, isNeeded) != 1)
      fail(GRADC_INVALID_ARGUMENT, "say which of ", namesOf(inputs), " is in '", path,
           "', as NAME=", path);
    arrays[std::ranges::find_if(inputs, isNeeded)->name] = found->second();
  }
  if (arrays.empty() && !inputs.empty() && !file.empty())
    fail(GRADC_INVALID_ARGUMENT, "'", path, "' has the tensors ", namesIn(file),
         ", and the model needs ", namesOf(inputs), ": pair them as NAME=", path, ":TENSOR");
  return arrays;
}

/// The lengths of samples that are stored without padding are their mask. A language model, which
/// may have none, also gets its tokens as labels, whose padding is ignored.
void markPadding(std::span<const InputSpec> inputs, Arrays &arrays) {
  const auto isRagged = [&](const InputSpec &input) {
    return !input.lossOnly && arrays.contains(input.name) && arrays.at(input.name).starts;
  };
  const auto mask = std::ranges::find_if(inputs, &InputSpec::isMask);
  const auto ragged = std::ranges::find_if(inputs, isRagged);
  if (mask != inputs.end() && ragged != inputs.end() && !arrays.contains(mask->name))
    arrays[mask->name] = maskOf(arrays.at(ragged->name));
  const auto labels = std::ranges::find_if(
      inputs, [](const InputSpec &input) { return input.optional && input.ignoredIndex; });
  const auto tokens = std::ranges::find_if(inputs, &InputSpec::isPredicted);
  if (labels != inputs.end() && tokens != inputs.end() && isRagged(*tokens) &&
      !arrays.contains(labels->name))
    (arrays[labels->name] = arrays.at(tokens->name)).isDerived = true;
}

/// Whether they differ by no more than case, punctuation and one slip: a letter too many, too few
/// or wrong, or two in the wrong order.
bool looksLike(std::string_view name, std::string_view input) {
  const auto plain = [](std::string_view text) {
    std::string letters = foldCase(text);
    std::erase_if(letters, [](unsigned char c) { return c < 0x80 && std::isalnum(c) == 0; });
    return letters;
  };
  const std::string first = plain(name);
  const std::string second = plain(input);
  std::string_view a = first;
  std::string_view b = second;
  for (; !a.empty() && b.starts_with(a.front()); a.remove_prefix(1))
    b.remove_prefix(1);
  for (; !a.empty() && b.ends_with(a.back()); a.remove_suffix(1))
    b.remove_suffix(1);
  if (second.size() < 4) // Any two short names are alike.
    return a.empty() && b.empty();
  return (a.size() <= 1 && b.size() <= 1) ||
         (a.size() == 2 && b.size() == 2 && a[0] == b[1] && a[1] == b[0]);
}

} // namespace

DataFiles::Source::Source(const std::string &text, std::span<const InputSpec> inputs,
                          std::optional<int64_t> room)
    : path(text) {
  if (const size_t equals = text.find('='); equals != std::string::npos && !rt::isPresent(text)) {
    for (const InputSpec &candidate : inputs)
      if (text.starts_with(candidate.name + "=") && candidate.name.size() > input.size())
        input = candidate.name;
    if (input.empty())
      fail(GRADC_INVALID_ARGUMENT, "there is no file '", text, "', and no input '",
           text.substr(0, equals), "' among ", namesOf(inputs));
    path.erase(0, input.size() + 1);
    for (size_t colon = path.find(':'); colon != std::string::npos && !rt::isPresent(path);
         colon = path.find(':', colon + 1)) {
      if (rt::isPresent(path.substr(0, colon))) {
        tensor = path.substr(colon + 1);
        path.resize(colon);
      }
    }
  }
  hasPictures = holdsPictures(path);
  if (hasPictures)
    return;
  contents = watchFile(path);
  if (room) {
    keepLittleOf(contents.bytes);
    contents.mostUnpacked = *room / 2; // Growing holds the old and the new buffer at once.
  }
  contents = unpack(contents);
}

Arrays DataFiles::openTable(const Source &source, TableRequest request) {
  std::vector<std::string> expected = layout.labelColumns;
  for (const auto &known : layout.columnsOf)
    expected.insert(expected.end(), known.second.begin(), known.second.end());
  if (source.tensor)
    expected.push_back(*source.tensor);
  const Table &table = tables->try_emplace(source.path, source.contents, expected).first->second;

  if (!source.input.empty())
    std::erase_if(request.inputs, [&](const InputSpec &input) {
      return input.name != source.input && (source.tensor || input.name != request.labelInput);
    });
  if (!source.tensor)
    return readColumns(table, request, layout, notes);

  if (!table.findColumn(*source.tensor))
    fail(GRADC_INVALID_ARGUMENT, table.label, " has no column ", inQuotes(*source.tensor),
         ": its columns are ", listed(table.names));
  // One column is read as that of the labels is.
  TableLayout own{.labelColumns = {*source.tensor},
                  .decimalMark = layout.decimalMark,
                  .classes = layout.classes};
  request.labelInput = source.input;
  request.assignedInput.clear();
  std::vector<std::string> ignored;
  Arrays arrays = readColumns(table, request, own, ignored);
  layout.classes = own.classes;
  return arrays;
}

Arrays DataFiles::openAll(std::span<const Source> sources, std::span<const InputSpec> inputs,
                          Purpose purpose) {
  notes.clear();
  unused->clear();
  Arrays arrays;
  const auto add = [&](const Arrays &more) {
    for (const auto &[name, array] : more)
      if (const auto [found, added] = arrays.emplace(name, array); !added)
        fail(GRADC_INVALID_ARGUMENT, "both ", found->second.label, " and ", array.label,
             " would feed '", name, "': say which feeds what, as NAME=FILE");
  };

  for (const Source &source : sources) {
    if (source.hasPictures || isTable(source.contents)) {
      TableRequest request{.labelInput = labelInputOf(inputs),
                           .isTrainingData = purpose == Purpose::Training};
      std::ranges::copy_if(inputs, std::back_inserter(request.inputs), [&](const InputSpec &input) {
        return input.name == source.input ||
               std::ranges::find(sources, input.name, &Source::input) == sources.end();
      });
      request.assignedInput = source.input;
      add(source.hasPictures ? readPictures(source.path, request, pictureOptions, layout, notes)
                             : openTable(source, request));
      continue;
    }
    TensorFile file = readTensorFile(source.contents);
    joinClasses(file, layout.classes);
    if (source.input.empty()) {
      add(openNamed(file, source.path, inputs));
      for (const auto &[name, open] : file)
        if (!name.empty() && std::ranges::find(inputs, name, &InputSpec::name) == inputs.end() &&
            std::ranges::none_of(sources, [&](const Source &other) {
              return other.path == source.path && other.tensor == name;
            }))
          (*unused)[source.path].push_back(name);
    } else {
      add({{source.input, openAssigned(file, source.input, source.path, source.tensor)}});
    }
  }
  for (const InputSpec &input : inputs)
    if (input.optional && input.ignoredIndex)
      refuseMisspelt({&input, 1}, arrays);
  markPadding(inputs, arrays);
  for (const InputSpec &input : inputs)
    if (isNeeded(input) && !arrays.contains(input.name)) {
      refuseMisspelt({&input, 1}, arrays);
      fail(GRADC_INVALID_ARGUMENT, "input '", input.name,
           "' is missing: add a tensor of that name, or give ", input.name, "=FILE");
    }
  return arrays;
}

std::vector<std::string> DataFiles::describeUnused() const {
  std::vector<std::string> lines;
  for (const auto &[path, names] : *unused)
    lines.push_back(concat("the model has no input for ", listed(names), " in '", path, "', so ",
                           names.size() == 1 ? "it feeds" : "they feed", " nothing"));
  return lines;
}

void DataFiles::refuseMisspelt(std::span<const InputSpec> inputs, const Arrays &arrays) const {
  for (const InputSpec &input : inputs)
    for (const auto &[path, names] : *unused)
      for (const std::string &name : names)
        if (!arrays.contains(input.name) && looksLike(name, input.name))
          fail(GRADC_INVALID_ARGUMENT, "input '", input.name, "' is missing, and '", name, "' in '",
               path, "' feeds nothing: rename it, or also give ", input.name, "=", path, ":", name);
}

Arrays DataFiles::open(std::span<const std::string> texts, std::span<const InputSpec> inputs,
                       Purpose purpose) {
  std::vector<Source> sources;
  for (const std::string &text : texts)
    sources.emplace_back(text, inputs, room);
  const auto earlierColumns = layout.columnsOf;
  const std::optional<TableLayout> other = std::exchange(fallback, std::nullopt);
  try {
    return openAll(sources, inputs, purpose);
  } catch (const Failure &failure) {
    if (!other || failure.status != GRADC_INVALID_DATA)
      throw;
    const auto giveUp = [&](const char *what, decltype(layout.columnsOf) columnsOf) {
      const Preprocessing pictures = layout.pictures;
      layout = *other;
      layout.pictures = pictures;
      layout.columnsOf = std::move(columnsOf);
      Arrays arrays = openAll(sources, inputs, purpose);
      notes.push_back(concat("warning: the ", what, " of the earlier training are given up, since ",
                             failure.what()));
      return arrays;
    };
    try {
      return giveUp("classes", earlierColumns);
    } catch (const Failure &) {
      return giveUp("columns and classes", {});
    }
  }
}

} // namespace gradc::data
