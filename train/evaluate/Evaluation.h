#pragma once

#include "train/evaluate/Execute.h"
#include "train/evaluate/Moments.h"
#include "train/feed/FeatureCache.h"

#include <functional>

namespace gradc::train {

struct ClassCounts {
  /// Each is 0 where it would divide by 0.
  double precision() const { return predicted == 0 ? 0 : correct / predicted; }
  double recall() const { return labelled == 0 ? 0 : correct / labelled; }
  double f1() const { return correct == 0 ? 0 : 2 * correct / (labelled + predicted); }

  double labelled = 0, predicted = 0, correct = 0;
};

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
  std::optional<double> perplexity;
  /// The mean over `classes`.
  std::optional<double> f1;
  /// Those that were labelled or predicted. Under bce-with-logits, each column is a class.
  std::map<size_t, ClassCounts> classes;
};

/// The loss and the scores that there are, by their keys in JSON after `prefix`.
void addScores(Json &object, const Evaluation &evaluation, std::string_view prefix);

/// Adds up the losses and scores of batches.
class Evaluator {
public:
  explicit Evaluator(const Model &model);

  /// Runs a batch that has its labels. It fills `outputs`, if they are given, and counts `times`.
  void add(Trainer &trainer, Inputs inputs, Outputs *outputs = nullptr, double times = 1);
  Evaluation result() const;

private:
  void scoreClasses(const data::Buffer &logits, const int64_t *labels, double times);
  void scoreValues(const data::Buffer &values, const std::byte *truths, double times);

  void count(std::optional<size_t> labelled, std::optional<size_t> predicted, double times);

  struct Target {
    Moments moments;
    double squaredErrors = 0;
  };

  LossTotal total;
  std::optional<SoleLoss> loss;
  /// Whether the loss is the mean surprise of a token.
  bool hasPerplexity;
  Moments hits, errors;
  std::map<size_t, ClassCounts> classes;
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
