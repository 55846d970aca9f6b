// What a model's input takes, and how the shape of an array may differ from that.
#pragma once

#include "train/data/Array.h"

namespace gradc::data {

struct AxisSpec {
  std::string name; ///< Empty if the extent is fixed or derived.
  int64_t min = 0;
  int64_t max = INT64_MAX;

  bool isFixed() const { return min == max; }
  bool admits(int64_t extent) const { return min <= extent && extent <= max; }
};

struct InputSpec {
  std::string name;
  gradc_type type = GRADC_FLOAT32;
  std::vector<AxisSpec> axes;
  /// Empty if the input is the same for all samples, or if a whole call is one sample.
  std::optional<size_t> sampleAxis = 0;
  bool lossOnly = false;
  /// Whether the model itself compares its results with this input.
  bool isOwnLabels = false;
  /// It is 1 at the tokens, and 0 at their padding.
  bool isMask = false;
  /// It has the tokens that a language model learns to predict.
  bool isPredicted = false;
  /// The loss takes each two consecutive rows as one sample.
  bool isPaired = false;
  /// A call may leave it out.
  bool optional = false;
  /// For labels: whether a table may name the classes, and how many there are.
  bool takesClassNames = false;
  std::optional<int64_t> indexLimit;
  /// The label of a sample that does not count.
  std::optional<int64_t> ignoredIndex;
  /// For labels: the numbers that stand for the classes, where those are not 0, 1, 2 and so on.
  std::vector<int64_t> classNumbers;

  bool hasSamples() const { return sampleAxis && *sampleAxis < axes.size(); }
};

/// The shape in which `given` feeds the input, where only axes of extent 1 or a flattening of each
/// sample differ. Otherwise `given` itself, for the runtime to refuse.
std::vector<int64_t> adaptShape(Shape given, const InputSpec &input);

/// The shape of each, if `given` is a stack of whole inputs along a first axis of its own.
std::optional<std::vector<int64_t>> stackedShape(Shape given, const InputSpec &input);

using Arrays = std::map<std::string, Array>;

/// Whether the arrays have a stack of calls, each of them one sample, in place of one long batch.
bool areStacked(std::span<const InputSpec> inputs, const Arrays &arrays);

} // namespace gradc::data
