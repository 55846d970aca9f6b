#include "train/fit/Standardization.h"

#include "train/evaluate/Moments.h"

#include <gradc/abi.h>

#include <algorithm>
#include <cmath>

namespace gradc::train {
namespace {

std::optional<gradc_tensor_info> findStatistic(const gradc_program *program,
                                               std::string_view tensor, std::string_view kind) {
  size_t index = 0;
  gradc_tensor_info info{};
  if (gradc_find(program, GRADC_PARAMETER, concat("standardize/", tensor, "/", kind).c_str(),
                 &index) != GRADC_OK)
    return std::nullopt;
  throwIfFailed(gradc_describe(program, GRADC_PARAMETER, index, &info));
  return info;
}

/// The input that `mse` or `l1` compares an output with.
std::optional<size_t> findTarget(const Model &model, std::string_view output) {
  const auto outputs = describe(model.program(), GRADC_OUTPUT);
  const auto first = std::ranges::find_if(outputs, rt::isFloat, &gradc_tensor_info::type);
  const auto isOnOutput = [&](std::string_view loss) {
    const std::string_view kind = loss.substr(0, loss.find('@'));
    const std::string named = concat(kind, "@", output);
    return (kind == "mse" || kind == "l1") &&
           (loss == kind ? first->name == output : loss == named || loss.starts_with(named + ":"));
  };
  if (std::ranges::none_of(model.losses(), isOnOutput))
    return std::nullopt;
  const auto inputs = describe(model.program(), GRADC_INPUT);
  for (const std::string &name : {concat("target_", output), std::string("target")})
    for (size_t i = 0; i < inputs.size(); ++i)
      if (inputs[i].loss_only != 0 && inputs[i].name == name)
        return i;
  return std::nullopt;
}

data::Buffer bufferFor(const gradc_tensor_info &info) {
  return {info.type, rt::Shape(info.max_shape, info.rank)};
}

/// The statistics of one tensor. They run along one of its axes, and have extent 1 on the later
/// ones.
class Statistics {
public:
  Statistics(size_t input, const gradc_tensor_info &mean, const gradc_tensor_info &deviation)
      : input(input), mean(mean), deviation(deviation), features(mean.max_shape[0]) {}

  void add(std::span<const DLTensor> batch) {
    const DLTensor &tensor = batch[input];
    const rt::Shape shape(tensor.shape, tensor.ndim);
    const size_t run = rt::elementCount(shape.last(mean.rank - 1));
    const auto *bytes = static_cast<const std::byte *>(tensor.data);
    for (size_t i = 0, count = rt::elementCount(shape); i < count; ++i)
      features[i / run % features.size()].add(
          rt::loadFloat(mean.type, bytes + (i * rt::elementBytes(mean.type))));
  }

  void store(Trainer &trainer) const {
    data::Buffer means = bufferFor(mean);
    data::Buffer deviations = bufferFor(deviation);
    for (size_t i = 0; i < features.size(); ++i) {
      const double spread = std::sqrt(features[i].squares / features[i].count);
      if (!std::isfinite(spread))
        refuse("cannot fit '", mean.name, "': the data has a value that is not finite in feature ",
               i);
      const size_t offset = i * rt::elementBytes(mean.type);
      rt::storeFloat(mean.type, &means.bytes[offset], features[i].mean);
      rt::storeFloat(mean.type, &deviations.bytes[offset], spread);
      if (rt::loadFloat(mean.type, &deviations.bytes[offset]) == 0) // A constant is only centred.
        rt::storeFloat(mean.type, &deviations.bytes[offset], 1);
    }
    trainer.setParameter(mean.name, means.view());
    trainer.setParameter(deviation.name, deviations.view());
  }

private:
  size_t input;
  gradc_tensor_info mean, deviation;
  std::vector<Moments> features;
};

} // namespace

bool standardizes(const gradc_program *program) {
  return std::ranges::any_of(describe(program, GRADC_PARAMETER),
                             [](const gradc_tensor_info &parameter) {
                               return std::string_view(parameter.name).starts_with("standardize/");
                             });
}

bool hasFittedStatistics(const Trainer &trainer) {
  for (const gradc_tensor_info &info : describe(trainer.program(), GRADC_PARAMETER)) {
    const std::string_view name = info.name;
    if (!name.starts_with("standardize/"))
      continue;
    const data::Buffer values = bufferFor(info);
    trainer.getParameter(info.name, values.view());
    for (size_t at = 0; at < values.bytes.size(); at += rt::elementBytes(info.type))
      if (rt::loadFloat(info.type, &values.bytes[at]) != (name.ends_with("/std") ? 1 : 0))
        return true;
  }
  return false;
}

void fitStandardization(Trainer &trainer, const Model &model, Batches &batches) {
  std::vector<Statistics> fits;
  const auto include = [&](std::string_view tensor, size_t input) {
    const auto mean = findStatistic(model.program(), tensor, "mean");
    const auto deviation = findStatistic(model.program(), tensor, "std");
    if (mean && deviation && mean->rank > 0)
      fits.emplace_back(input, *mean, *deviation);
  };
  const auto inputs = model.inputs();
  for (size_t i = 0; i < inputs.size(); ++i)
    include(inputs[i].name, i);
  for (const gradc_tensor_info &output : describe(model.program(), GRADC_OUTPUT))
    if (const auto target = findTarget(model, output.name))
      include(output.name, *target);

  for (int64_t first = 0; batches.countFrom(first) != 0; first += batches.size()) {
    const auto batch = batches.at(first);
    trainer.outputShape(batch, 0); // It refuses data of the wrong shape.
    for (Statistics &fit : fits)
      fit.add(batch);
  }
  for (const Statistics &fit : fits)
    fit.store(trainer);
}

double lossScaleOf(const Trainer &trainer, const Model &model) {
  if (model.program()->abi_version >= 2)
    return 1;
  const auto loss = model.soleLoss();
  const auto info =
      loss && loss->isRegression()
          ? findStatistic(model.program(),
                          describe(model.program(), GRADC_OUTPUT)[loss->output].name, "std")
          : std::nullopt;
  if (!info)
    return 1;
  const data::Buffer deviations = bufferFor(*info);
  trainer.getParameter(info->name, deviations.view());
  Moments losses;
  for (size_t at = 0; at < deviations.bytes.size(); at += rt::elementBytes(info->type))
    losses.add(
        std::pow(rt::loadFloat(info->type, &deviations.bytes[at]), loss->kind == "mse" ? 2 : 1));
  return 1 / losses.mean;
}

} // namespace gradc::train
