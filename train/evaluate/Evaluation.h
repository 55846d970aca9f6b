#pragma once

#include "train/evaluate/Execute.h"
#include "train/evaluate/Moments.h"
#include "train/feed/FeatureCache.h"

#include <functional>

namespace gradc::train {

/// The scores are there where the model has one loss, of their kind.
struct Evaluation {
  /// Such as `eval loss 0.3  eval accuracy 90.00%`, for the prefix `eval `.
  std::string text(std::string_view prefix) const;
  /// The part after the loss.
  std::string scoresText(std::string_view prefix) const;

  double loss = 0;
  bool hasValidLabel = true;
  std::optional<double> accuracy;
  std::optional<double> meanAbsoluteError;
  std::optional<double> r2;
};

/// Adds up the losses and scores of batches.
class Evaluator {
public:
  explicit Evaluator(const Model &model) : total(model.lossIsSum()), loss(model.soleLoss()) {}

  /// Runs a batch that has its labels. It fills `outputs`, if they are given, and counts `times`.
  void add(Trainer &trainer, Inputs inputs, Outputs *outputs = nullptr, double times = 1);
  Evaluation result() const;

private:
  void scoreClasses(const data::Buffer &logits, const int64_t *labels, double times);
  void scoreValues(const data::Buffer &values, const std::byte *truths, double times);

  struct Target {
    Moments moments;
    double squaredErrors = 0;
  };

  LossTotal total;
  std::optional<SoleLoss> loss;
  Moments hits, errors;
  std::vector<Target> targets;
};

/// Of a position with a logit that is NaN.
constexpr size_t noClass = SIZE_MAX;
/// The class with the largest logit, for each position in row-major order.
std::vector<size_t> predictClasses(const data::Buffer &logits, size_t axis);

/// Empty if `stop` said so before the end.
std::optional<Evaluation> evaluate(Trainer &trainer, const Model &model, Batches &batches,
                                   const std::function<bool()> &stop,
                                   FeatureCache *cache = nullptr);

} // namespace gradc::train
