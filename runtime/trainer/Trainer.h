#pragma once

#include "runtime/group/Group.h"
#include "runtime/platform/Threads.h"
#include "runtime/program/HostCalls.h"
#include "runtime/program/Staging.h"
#include "runtime/trainer/BatchLog.h"

/// What some partitions of a partial run leave for the rest.
struct gradc_run_state {
  uint64_t trainer = 0;
  uint64_t version = 0;
  int64_t next = 0; ///< The first partition that has not run.
  bool reusable = false;
  bool used = false;
  int64_t randomKey = 0;
  std::vector<int64_t> dimensions, computed;
  gradc_abi_results results{};
  gradc::rt::Block saved;
};

namespace gradc::rt {

struct RangeTensors {
  Views inputs;
  Views outputs;
  Views outputGradients;
  Views inputGradients;
  double lossScale = 1;
};

/// Turns each call of the API into calls of the program's entries.
class Trainer {
public:
  Trainer(const gradc_program *descriptor, const gradc_options &options);

  gradc_result trainStep(Views inputs, double scale);
  gradc_result optimizerStep();
  void zeroGrad() { state.accumulation = {}; }
  gradc_result step(Views inputs);
  gradc_result evalStep(Views inputs, Views outputs);
  void infer(Views inputs, Views outputs);
  void setSettings(const gradc_settings &settings);
  Shape outputShape(Views inputs, size_t output);
  Shape lastOutputShape(size_t output) const;
  std::span<int64_t> computed() {
    return std::span(dimensions).last(state.program.computedCount());
  }

  gradc_features_info describeFeatures(gradc_phase phase, Views inputs);
  void computeFeatures(gradc_phase phase, Views inputs, std::span<std::byte> to);
  void useFeatures(gradc_phase phase, std::span<const std::byte> from);

  /// Null leaves the group.
  void joinGroup(const gradc_group *members);
  void reduceGradients();
  /// Makes the stored gradients those of one large batch. Call it before they are used, and before
  /// they or the parameters are set.
  void settleGradients();

  gradc_result runRange(gradc_run_state *from, int64_t end, const RangeTensors &tensors,
                        gradc_run_state *to);
  gradc_result forward(Views inputs, Views outputs, gradc_run_state &run);
  void backward(gradc_run_state &run, Views outputGradients, double lossScale,
                Views inputGradients);

  void getInputGradient(size_t input, const DLTensor &value) const;

  State state;
  HostCalls hostCalls;
  gradc_trace trace = nullptr;
  void *traceContext = nullptr;

private:
  static gradc_result lossResult(double loss, double weight);
  static gradc_result lossResult(const gradc_abi_results &results) {
    return lossResult(results.loss, results.loss_weight);
  }
  static void requireFiniteScale(double scale);

  void bind(Views inputs, Views outputs, Arguments::Labels labels);
  /// The same for a call with labels, which it also provides with its features.
  void bind(gradc_phase phase, Views inputs, Views outputs = {});
  /// Makes sure that the bound inputs have features of this size.
  void requireFeatureBytes(gradc_phase phase, size_t bytes) const;
  /// Computes those of the bound inputs, if the phase has any.
  void runPrefix(gradc_phase phase);
  /// Also readies the settings of a new call.
  void bindResults(Views outputs);
  void bindRange(const gradc_run_state *from, int64_t end, const RangeTensors &tensors);
  void requireUsable(const gradc_run_state &from) const;
  void bindBackward(Views outputGradients, Views inputGradients);
  /// Readies the settings of a pass that adds to the stored gradients.
  void beginPass(double lossScale);
  void requireRoomForPass() const;
  /// Shows the program where a pass writes the rows of each table, or else the stored rows.
  void bindRows(bool forPass);
  void recordPass(const gradc_abi_results &pass, double lossScale);
  gradc_result plainTrainStep(Views inputs, double scale);
  gradc_result weightedTrainStep(Views inputs, double scale);
  void runWeightedInHalves(double scale);
  void settleGradients(std::span<const double> totals);
  void replayBatches();
  /// Of two entries, the one that this optimizer and momentum call for.
  Entry chooseUpdate(Entry withMoments, Entry stateless) const;
  void update(Entry entry);
  void keepInputGradientShapes();

  void run(Entry entry);
  void run(const gradc_abi_entry &entry, int64_t partition, void *saved = nullptr);

  const uint64_t identity;
  Threads threads;
  Arguments arguments;
  Staging staging;
  std::optional<Group> group;
  const State::Table spareOutputs;
  const State::Table ownInputGradients;
  const State::Table features;
  /// For each phase, the bytes of the features that its next call has been given.
  std::array<std::optional<size_t>, 2> givenFeatures;
  State::Table zeroGradients;
  State::Table gradients;
  State::Table gradientRows;
  /// The named ones, then a count of rows for each table with a sparse gradient, then the computed
  /// ones.
  std::vector<int64_t> dimensions;
  /// The shapes of the input gradients in our own buffers.
  Arguments lastPass;
  bool hasInputGradients = false;
  /// The memory of the last run state used, kept so that the next need not fault its pages in.
  Block spareSaved;
  gradc_abi_settings settings{};
  gradc_abi_results results{};
  std::vector<gradc_abi_rates> rates;
  std::vector<gradc_abi_loss_part> lossParts;
  BatchLog log{state};
};

} // namespace gradc::rt

struct gradc_trainer : gradc::rt::Trainer {
  using Trainer::Trainer;
};
