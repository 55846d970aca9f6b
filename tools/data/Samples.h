// Feeding a model's inputs from tensor files.
#pragma once

#include "tools/data/Array.h"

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
  bool lossOnly = false;
  /// A call may leave it out.
  bool optional = false;
  /// For labels: whether a table may name the classes, and how many there are.
  bool takesClassNames = false;
  std::optional<int64_t> indexLimit;
  /// The label of a sample that does not count.
  std::optional<int64_t> ignoredIndex;
};

/// The shape in which `given` feeds the input, where only axes of extent 1 or a flattening of each
/// sample differ. Otherwise `given` itself, for the runtime to refuse.
std::vector<int64_t> adaptShape(Shape given, const InputSpec &input);

using Arrays = std::map<std::string, Array>;

/// Arrays paired with a model's inputs, and cut into batches along their first axis.
class Samples {
public:
  /// Inputs with no array stay absent.
  Samples(std::span<const InputSpec> inputs, const Arrays &arrays);

  /// Whether no input has more rows than one call takes.
  bool fitsOneCall() const;
  /// Every array in full. The views last until the next call.
  std::span<const DLTensor> whole();

  /// Decides which inputs are cut up, and checks that they have equally many samples.
  void splitIntoBatches();
  int64_t count() const { return sampleCount; }
  /// The batch sizes that the model takes.
  const AxisSpec &batchAxis() const { return batchRange; }
  std::span<const DLTensor> batch(std::span<const int64_t> indices);

private:
  struct Column {
    size_t input = 0;
    InputSpec spec;
    Array array;
    std::vector<int64_t> shape;
    bool batched = false;
    Buffer buffer;
  };

  static bool hasRows(const Column &column);
  static bool exceedsOneCall(const Column &column);
  void loadWhole(Column &column);

  std::vector<Column> columns;
  std::vector<DLTensor> views;
  int64_t sampleCount = 0;
  AxisSpec batchRange;
};

} // namespace gradc::data
