// Feeding a model's inputs from tensor files.
#pragma once

#include "train/data/Array.h"

#include <functional>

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

/// Arrays paired with a model's inputs, and cut into batches along the axes of their samples.
class Samples {
public:
  /// Inputs with no array stay absent. `whyWhole` is the reason if none has an axis for samples.
  Samples(std::span<const InputSpec> inputs, const Arrays &arrays, std::string whyWhole = "");

  /// Gives the arrays of just these samples.
  using Reader = std::function<Arrays(std::span<const int64_t> indices)>;
  /// Samples that are made as they are needed. They serve only batches, and are split already.
  Samples(std::span<const InputSpec> inputs, int64_t count, Reader read, std::string whyWhole);

  /// Whether no input has more rows than one call takes.
  bool fitsOneCall() const;
  /// Every array in full. The views last until the next call.
  std::span<const DLTensor> whole();

  /// Decides which inputs are cut up, and checks that they have equally many samples.
  void splitIntoBatches();
  /// After that: keeps the two rows of a pair together, if the loss takes pairs.
  void joinPairs();
  int64_t count() const { return sampleCount; }
  bool isStacked() const { return stacked; }
  /// Whether all the data is one sample, as a graph's nodes are.
  bool isOneWhole() const { return !stacked && !hasSampleAxis; }
  /// The length of the first axis of such data.
  int64_t rowCount() const;
  /// Fails for something that would need an axis of samples.
  [[noreturn]] void refuseWithoutAxis(std::string_view wanted) const;
  /// The batch sizes that the model takes.
  const AxisSpec &batchAxis() const { return batchRange; }
  /// How many rows of a batch each sample has. Counts and sizes here are of samples.
  int64_t rowsOfSample() const { return rowsPerSample; }
  bool differInLength() const;

  struct Request {
    std::span<const int64_t> indices;
    /// An input whose bit is set may get only its shape.
    uint64_t unread = 0;
    /// Whether samples of different lengths are padded only to the batch's longest.
    bool isTight = false;
    /// Without one, pictures are not augmented.
    std::optional<Variation> variation;
  };
  std::span<const DLTensor> batch(const Request &request);
  /// Starts on what takes time in a batch that is asked for next.
  void prepare(const Request &request);

private:
  struct Column {
    size_t input = 0;
    InputSpec spec;
    Array array;
    /// As the input takes it, with a first axis more if the column is stacked.
    std::vector<int64_t> shape;
    /// The axis of `shape` that counts samples.
    std::optional<size_t> axis;
    Buffer buffer;
  };

  static bool exceedsOneCall(const Column &column);
  void padToCommonLengths();
  std::vector<int64_t> rowsOf(std::span<const int64_t> indices) const;
  /// Of a ragged column's axis 1, in a batch of these rows.
  int64_t tightLength(const Column &column, std::span<const int64_t> rows) const;
  void loadWhole(Column &column);
  void publish(Column &column);
  std::span<const DLTensor> readBatch(std::span<const int64_t> indices);

  std::vector<Column> columns;
  std::vector<DLTensor> views;
  std::string whyWhole;
  bool stacked = false;
  bool hasSampleAxis = false;
  int64_t sampleCount = 0;
  int64_t rowsPerSample = 1;
  AxisSpec batchRange;

  Reader read;
  std::vector<InputSpec> inputsToRead;
  std::unique_ptr<Samples> latestRead;
};

} // namespace gradc::data
