#include "train/evaluate/Predictions.h"

#include "train/Roles.h"
#include "train/evaluate/Evaluation.h"

#include <array>
#include <charconv>
#include <cmath>
#include <utility>

namespace gradc::train {
namespace {

/// A spreadsheet would run what starts like a formula, unless an apostrophe comes first.
std::string asCell(std::string text) {
  if (text.find_first_not_of(' ') == text.find_first_of("=+-@\t\r") && !text.empty() &&
      !parseInteger(text))
    text.insert(0, "'");
  if (text.find_first_of(",;\t\"\r\n") == std::string::npos)
    return text;
  std::string cell = "\"";
  for (const char c : text)
    cell.append(c == '"' ? 2 : 1, c);
  return cell + '"';
}

/// With the fewest digits that give the value back.
std::string numberAt(const data::Buffer &values, size_t index) {
  const std::byte *element = &values.bytes[index * rt::elementBytes(values.type)];
  if (values.type == GRADC_FLOAT64)
    return rt::shortestDigits(rt::load<double>(element));
  if (rt::isFloat(values.type))
    return rt::shortestDigits(static_cast<float>(rt::loadFloat(values.type, element)));
  int64_t whole = 0;
  data::Array{
      .label = "an output", .type = values.type, .shape = values.shape, .data = values.bytes}
      .read(index, 1, GRADC_INT64, reinterpret_cast<std::byte *>(&whole));
  return concat(whole);
}

/// Empty unless the model has one classification for each sample.
std::vector<size_t> classesOf(const Model &model, const Results &results, bool areStacked) {
  const auto loss = model.soleLoss();
  if (!loss || loss->isRegression())
    return {};
  const auto found = results.find(describe(model.program(), GRADC_OUTPUT)[loss->output].name);
  if (found == results.end() || found->second.shape.empty())
    return {};
  const data::Buffer &logits = found->second;
  std::vector<size_t> classes;
  if (loss->kind == "cross-entropy")
    classes = predictClasses(logits, loss->classAxis + (areStacked ? 1 : 0));
  else
    for (size_t at = 0; at < logits.bytes.size(); at += rt::elementBytes(logits.type)) {
      const double logit = rt::loadFloat(logits.type, &logits.bytes[at]);
      classes.push_back(std::isnan(logit) ? noClass : static_cast<size_t>(logit > loss->threshold));
    }
  if (std::ssize(classes) != logits.shape[0])
    return {};

  return classes;
}

} // namespace

void writePredictions(const std::string &path, const Model &model, const Results &results,
                      std::span<const std::string> names, bool areStacked,
                      std::span<const std::string> files) {
  for (const Json &output : model.manifest().at("outputs"))
    if (!areStacked && sampleAxisOf(output).value_or(0) != 0)
      refuse("output '", output.value("name", ""), "' has its samples along axis ",
             *sampleAxisOf(output), ", so they are no rows: write safetensors");
  const std::vector<size_t> classes = classesOf(model, results, areStacked);
  std::vector<std::string> labels(names.begin(), names.end());
  for (const Json &number : model.manifest().value("classes", Json::array()))
    if (names.empty() && number.is_number())
      labels.push_back(dump(number));
  std::string text = concat(files.empty() ? "" : "file,", classes.empty() ? "" : "class,");
  std::vector<std::pair<const data::Buffer *, size_t>> columns;
  for (const gradc_tensor_info &output : describe(model.program(), GRADC_OUTPUT)) {
    const auto found = results.find(output.name);
    if (found == results.end() || found->second.shape.empty())
      continue;
    const data::Buffer &values = found->second;
    if (!columns.empty() && values.shape[0] != columns.front().first->shape[0])
      refuse("output '", output.name, "' of shape ", values.shape,
             " has no row for each sample: write safetensors");
    const size_t width = rt::elementCount(rt::Shape(values.shape).subspan(1));
    columns.emplace_back(&values, width);
    for (size_t i = 0; i < width; ++i)
      text += asCell(width == 1 ? output.name : concat(output.name, "_", i)) + ",";
  }
  if (columns.empty())
    refuse("no output has a row for each sample: write safetensors");

  constexpr size_t pieceBytes = 1 << 20;
  rt::AtomicFile file(path);
  text.back() = '\n';
  for (int64_t row = 0; row < columns.front().first->shape[0]; ++row) {
    if (text.size() > pieceBytes)
      file.append(std::exchange(text, ""));
    if (std::ssize(files) > row)
      text += asCell(files[row]) + ",";
    if (!classes.empty() && classes.at(row) == noClass)
      text += ",";
    else if (!classes.empty())
      text +=
          (classes.at(row) < labels.size() ? asCell(labels[classes[row]]) : concat(classes[row])) +
          ",";
    for (const auto &[values, width] : columns)
      for (size_t i = 0; i < width; ++i)
        text += numberAt(*values, (row * width) + i) + ",";
    text.back() = '\n';
  }
  file.append(text);
  file.commit();
}

} // namespace gradc::train
