#include "train/fit/LearningRate.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

namespace gradc::train {
namespace {

constexpr size_t maxMatrices = 32;
constexpr size_t maxRows = 64;
constexpr size_t maxColumns = 1024;
constexpr size_t leastExtent = 8;
/// Independent rows have a correlation of 1, by the measure below.
constexpr double trainedCorrelation = 1.2;
constexpr double trainedDeviations = 6;
/// AdamW moves each weight by about the rate, and a layer's result by that times the root of its
/// width. This is the part of the result that one step may change.
constexpr double changePerStep = 0.025;
/// Batch statistics take out the shift that a step gives a layer's result, which is most of it.
constexpr double normalizedFactor = 3;

using Rows = std::vector<std::vector<double>>;

size_t sizeOf(const gradc_tensor_info &info) {
  return rt::elementCount(rt::Shape(info.max_shape, info.rank));
}

/// The model's own trainable matrices and filters, or an even choice of them.
std::vector<gradc_tensor_info> matricesToExamine(const Model &model) {
  const std::vector<std::string> added = newParameters(model);
  const std::set<std::string> skipped(added.begin(), added.end());
  std::vector<gradc_tensor_info> all;
  for (const gradc_tensor_info &info : describe(model.program(), GRADC_PARAMETER))
    if (info.has_gradient != 0 && info.rank >= 2 && !skipped.contains(info.name) &&
        static_cast<size_t>(info.max_shape[0]) >= leastExtent &&
        sizeOf(info) / info.max_shape[0] >= leastExtent)
      all.push_back(info);
  std::ranges::stable_sort(all, {}, sizeOf);
  // A copy of a vocabulary's table would raise the run's peak of memory.
  if (all.size() > 2 && sizeOf(all.back()) > 4 * sizeOf(all[all.size() / 2]))
    std::erase_if(all, [largest = sizeOf(all.back())](auto &it) { return sizeOf(it) == largest; });
  std::vector<gradc_tensor_info> chosen(std::min(all.size(), maxMatrices));
  for (size_t i = 0; i < chosen.size(); ++i)
    chosen[i] = all[i * all.size() / chosen.size()];
  return chosen;
}

/// Evenly spaced rows and columns, each row less its mean.
Rows sampleRows(const Trainer &trainer, const gradc_tensor_info &info) {
  const data::Buffer weights(info.type, rt::Shape(info.max_shape, info.rank));
  trainer.getParameter(info.name, weights.view());
  const size_t height = info.max_shape[0];
  const size_t width = sizeOf(info) / height;
  Rows rows(std::min(height, maxRows), std::vector<double>(std::min(width, maxColumns)));
  for (size_t i = 0; i < rows.size(); ++i) {
    std::vector<double> &row = rows[i];
    for (size_t j = 0; j < row.size(); ++j) {
      const size_t index = (i * height / rows.size() * width) + (j * width / row.size());
      row[j] = rt::loadFloat(info.type, &weights.bytes[index * rt::elementBytes(info.type)]);
    }
    const double mean =
        std::accumulate(row.begin(), row.end(), 0.0) / static_cast<double>(row.size());
    for (double &value : row)
      value -= mean;
  }
  return rows;
}

double dot(const std::vector<double> &a, const std::vector<double> &b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

/// An initializer draws rows independently, or makes them orthogonal. Training correlates them.
/// The measure is the mean squared correlation of two rows, over what chance gives.
bool looksTrained(const Rows &rows) {
  std::vector<double> squares;
  for (const auto &row : rows)
    squares.push_back(dot(row, row));
  double sum = 0;
  double pairs = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      if (squares[i] * squares[j] == 0)
        continue;
      sum += std::pow(dot(rows[i], rows[j]), 2) / (squares[i] * squares[j]);
      ++pairs;
    }
  }
  if (pairs == 0)
    return false;
  const double correlation = sum / pairs * static_cast<double>(rows.front().size() - 1);
  return correlation > std::max(trainedCorrelation, 1 + (trainedDeviations * std::sqrt(2 / pairs)));
}

double spreadOf(const Rows &rows) {
  double squares = 0;
  for (const auto &row : rows)
    squares += dot(row, row);
  return std::sqrt(squares / static_cast<double>(rows.size() * rows.front().size()));
}

} // namespace

std::vector<std::string> newParameters(const Model &model) {
  std::vector<std::string> names;
  for (const Json &parameter : model.manifest().at("parameters"))
    if (parameter.at("trainable") && (parameter.value("reason", "").starts_with("added by --") ||
                                      parameter.value("evidence", "").starts_with("added by --")))
      names.push_back(parameter.at("name"));
  return names;
}

std::optional<double> pretrainedRate(const Trainer &trainer, const Model &model) {
  const std::vector<gradc_tensor_info> matrices = matricesToExamine(model);
  std::vector<double> rates;
  for (const gradc_tensor_info &matrix : matrices) {
    const double width = std::sqrt(static_cast<double>(sizeOf(matrix)));
    if (const Rows rows = sampleRows(trainer, matrix); looksTrained(rows))
      rates.push_back(changePerStep * spreadOf(rows) / std::sqrt(width));
  }
  // One layer alone has no features to lose.
  if (rates.size() < 2 || 3 * rates.size() < matrices.size())
    return std::nullopt;
  std::ranges::sort(rates);
  const double median =
      rates[rates.size() / 2] * (model.hasBatchStatistics() ? normalizedFactor : 1);
  // One digit is easy to give again as --lr.
  return std::min(parseNumber<double>(significant(median, 1)).value_or(median), freshRate);
}

void setLrScaleOf(Trainer &trainer, const std::string &parameter, double factor) {
  std::string pattern;
  for (const char c : parameter)
    pattern += concat(std::string_view("*?[]{}\\").find(c) == std::string::npos ? "" : "\\",
                      std::string_view(&c, 1));
  trainer.setLrScale(pattern, factor);
}

} // namespace gradc::train
