#include "train/evaluate/Evaluation.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

namespace gradc::train {
namespace {

double valueAt(gradc_type type, const std::byte *values, size_t index) {
  return rt::loadFloat(type, values + (index * rt::elementBytes(type)));
}

} // namespace

std::string Evaluation::text(std::string_view prefix) const {
  return concat(prefix, "loss ", significant(loss), scoresText(prefix));
}

std::string Evaluation::scoresText(std::string_view prefix) const {
  std::string text;
  if (perplexity)
    text += concat("  ", prefix, "perplexity ", significant(*perplexity));
  if (f1)
    text += concat("  ", prefix, "F1 ", fixed(100 * *f1, 2), "%");
  if (accuracy)
    text += concat("  ", prefix, "accuracy ", fixed(100 * *accuracy, 2), "%");
  if (meanAbsoluteError)
    text += concat("  ", prefix, "MAE ", significant(*meanAbsoluteError));
  if (r2)
    text += concat("  ", prefix, "R² ", fixed(*r2, 4));
  return text;
}

void addScores(Json &object, const Evaluation &evaluation, std::string_view prefix) {
  for (const auto &[key, score] : {std::pair("loss", std::optional(evaluation.loss)),
                                   {"accuracy", evaluation.accuracy},
                                   {"f1", evaluation.f1},
                                   {"perplexity", evaluation.perplexity},
                                   {"mae", evaluation.meanAbsoluteError},
                                   {"r2", evaluation.r2}})
    if (score)
      object[concat(prefix, key)] = *score;
}

std::vector<size_t> predictClasses(const data::Buffer &logits, size_t axis) {
  const size_t classes = logits.shape[axis];
  const size_t inner = rt::elementCount(rt::Shape(logits.shape).subspan(axis + 1));
  std::vector<size_t> best(rt::elementCount(rt::Shape(logits.shape).first(axis)) * inner);
  for (size_t i = 0; i < best.size(); ++i) {
    const auto logit = [&](size_t c) {
      return valueAt(logits.type, logits.bytes.data(),
                     (((i / inner * classes) + c) * inner) + (i % inner));
    };
    for (size_t c = 0; c < classes && best[i] != noClass; ++c)
      if (std::isnan(logit(c)))
        best[i] = noClass;
      else if (logit(c) > logit(best[i]))
        best[i] = c;
  }
  return best;
}

Evaluator::Evaluator(const Model &model)
    : total(model.lossIsSum()), loss(model.evaluatesLossOnly() ? std::nullopt : model.soleLoss()),
      hasPerplexity(
          model.losses().size() == 1 && model.hasLoss("causal-lm") &&
          !parseNumber<double>(model.losses()[0].substr(model.losses()[0].rfind(':') + 1)) &&
          !model.lossIsSum() && !model.lossOption("class_weights") &&
          !model.lossOption("label_smoothing") && !model.lossOption("smoothing")) {}

void Evaluator::count(std::optional<size_t> labelled, std::optional<size_t> predicted,
                      double times) {
  if (labelled)
    classes[*labelled].labelled += times;
  if (predicted)
    classes[*predicted].predicted += times;
  if (labelled && labelled == predicted)
    classes[*labelled].correct += times;
}

void Evaluator::scoreClasses(const data::Buffer &logits, const int64_t *labels, double times) {
  for (const size_t predicted : predictClasses(logits, loss->classAxis)) {
    if (const int64_t label = *labels++; label != loss->ignoredLabel) {
      hits.add(std::cmp_equal(predicted, label) ? 1 : 0, times);
      count(label, predicted == noClass ? std::nullopt : std::optional(predicted), times);
    }
  }
}

void Evaluator::scoreValues(const data::Buffer &values, const std::byte *truths, double times) {
  // Each column of a table has a mean of its own.
  if (targets.empty())
    targets.resize(values.shape.size() == 2 ? std::max<int64_t>(values.shape[1], 1) : 1);
  for (size_t i = 0, end = rt::elementCount(values.shape); i < end; ++i) {
    const double value = valueAt(values.type, values.bytes.data(), i);
    const double truth = valueAt(values.type, truths, i);
    if (!loss->isRegression()) {
      hits.add(!std::isnan(value) && (value > loss->threshold) == (truth > 0.5) ? 1 : 0, times);
      const std::optional column = i % targets.size();
      count(truth > 0.5 ? column : std::nullopt, value > loss->threshold ? column : std::nullopt,
            times);
      continue;
    }
    Target &target = targets[i % targets.size()];
    target.moments.add(truth, times);
    target.squaredErrors += times * (value - truth) * (value - truth);
    errors.add(std::abs(value - truth), times);
  }
}

void Evaluator::add(Trainer &trainer, Inputs inputs, Outputs *outputs, double times) {
  std::optional<Outputs> own;
  if (outputs == nullptr && loss)
    outputs = &own.emplace(trainer, inputs);
  total.add(outputs == nullptr ? trainer.evalStep(inputs)
                               : trainer.evalStep(inputs, outputs->views),
            times);
  if (outputs != nullptr)
    outputs->trim(trainer);
  if (!loss)
    return;
  const void *labels = inputs[loss->labels].data;
  if (loss->kind == "cross-entropy")
    scoreClasses(outputs->buffers[loss->output], static_cast<const int64_t *>(labels), times);
  else
    scoreValues(outputs->buffers[loss->output], static_cast<const std::byte *>(labels), times);
}

Evaluation Evaluator::result() const {
  const auto meanOf = [](const Moments &moments) {
    return moments.count == 0 ? std::nullopt : std::optional(moments.mean);
  };
  Moments explained;
  for (const Target &target : targets)
    if (target.moments.squares > 0)
      explained.add(1 - (target.squaredErrors / target.moments.squares));
  const bool ignoresAll = total.isEmpty() || (loss && hits.count == 0 && errors.count == 0);
  Evaluation scores{total.value(), !ignoresAll, meanOf(hits), meanOf(errors), meanOf(explained)};
  if (hasPerplexity && !ignoresAll)
    scores.perplexity = std::exp(scores.loss);
  Moments f1;
  // What filled a last batch has been taken off again, up to rounding.
  for (const auto &[index, own] : classes)
    if (own.labelled + own.predicted > 0.5)
      f1.add((scores.classes[index] = {std::round(own.labelled), std::round(own.predicted),
                                       std::round(own.correct)})
                 .f1());
  scores.f1 = meanOf(f1);
  return scores;
}

std::optional<Evaluation> evaluate(Trainer &trainer, const Model &model, Batches &batches,
                                   const std::function<bool()> &stop, FeatureCache *cache) {
  Evaluator evaluator(model);
  for (int64_t first = 0; batches.countFrom(first) != 0; first += batches.size()) {
    if (stop())
      return std::nullopt;
    evaluator.add(trainer, readBatch(batches, cache, first));
  }
  // Inference treats each sample by itself, so what fills the last batch can be taken off again.
  if (const int64_t rest = batches.restCount(); rest != 0) {
    const auto size = static_cast<double>(batches.smallestSize());
    evaluator.add(trainer, batches.smallestFrom(batches.sampleCount() - rest));
    evaluator.add(trainer, batches.smallestFrom(batches.sampleCount() - 1), nullptr,
                  (static_cast<double>(rest) / size) - 1);
  }
  return evaluator.result();
}

} // namespace gradc::train
