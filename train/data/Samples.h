// Feeding a model's inputs from tensor files.
#pragma once

#include "train/data/InputSpec.h"

#include <functional>

namespace gradc::data {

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
