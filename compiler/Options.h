#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace gradc {

/// The extents that a dimension may take. It is fixed where both ends are equal.
struct DimensionRange {
  int64_t min = 1;
  int64_t max = 1;
};

/// `--dim`: gives a named dimension a range, or makes it the same as another one.
struct DimensionBinding {
  std::string name;
  std::variant<DimensionRange, std::string> value;
};

/// `--shape`: each axis of the input is a number or the name of a dimension.
struct InputShape {
  std::string input;
  std::vector<std::variant<int64_t, std::string>> axes;
};

/// `--const`: the value of an input, dense, row-major and little-endian.
struct ConstantInput {
  std::string name;
  int typeCode = 0; ///< As in DLPack.
  int typeBits = 0;
  std::vector<int64_t> shape;
  std::vector<std::byte> data;
};

enum class BatchNormMode : uint8_t { AsExported, Train, Frozen };
enum class DropoutMode : uint8_t { AsExported, Train, Off };

/// `--head`: pools the positions of an encoder's output, and adds a linear layer.
struct HeadOptions {
  enum class Pooling : uint8_t { FirstToken, Mean };
  Pooling pooling = Pooling::FirstToken;
  int64_t classes = 0;
};

/// `--lora`: low-rank adapters beside the weights that match.
struct LoraOptions {
  std::vector<std::string> patterns;
  int64_t rank = 8;
  std::optional<double> alpha;
};

/// How an ONNX model becomes graph IR.
struct ImportOptions {
  std::vector<DimensionBinding> dimensions;
  std::vector<InputShape> shapes;
  /// The range of the axis that counts samples. It also frees a batch size that the model has
  /// fixed.
  std::optional<DimensionRange> batch;
  /// `--sample-axis`: for an input, or for all if the name is empty. Without a number it has none.
  std::vector<std::pair<std::string, std::optional<int64_t>>> sampleAxes;
  /// `--role`: what an input is for.
  std::vector<std::pair<std::string, std::string>> roles;
  std::vector<ConstantInput> constants;
  /// `--tie`: the second initializer of each pair becomes the first, or its transpose.
  std::vector<std::pair<std::string, std::string>> ties;
  /// `--untie`: patterns for the copies that stay apart, though the file shows them to be tied.
  std::vector<std::string> untie;
  std::vector<std::string> train;
  std::vector<std::string> freeze;
  std::vector<std::string> noDecay;
  std::vector<std::string> inputGradients;
  /// Bounds a loop that has no bound of its own. A call that needs more iterations fails.
  std::optional<int64_t> maxIterations;
  /// Leaves the nodes that cannot be compiled to the host.
  bool partition = false;
  /// The tensors at which a partial run can stop.
  std::vector<std::string> cuts;
  BatchNormMode batchNorm = BatchNormMode::AsExported;
  DropoutMode dropout = DropoutMode::AsExported;
  /// ONNX defines a biased running variance. By default, a model from PyTorch keeps its unbiased
  /// one.
  std::optional<bool> unbiasedRunningVariance;
  /// The file is a loss, so none of its literals is a weight.
  bool isLoss = false;
  /// Replaces the last linear layer by a fresh one with this many outputs.
  std::optional<int64_t> classes;
  std::optional<HeadOptions> head;
  /// Where `batch` frees the batch size, only these outputs may combine samples. The compiler adds
  /// those that are a loss.
  std::vector<std::string> combiningOutputs;
  /// Each floating-point input x becomes `(x - standardize/x/mean) / standardize/x/std`. The two
  /// are parameters that start as 0 and 1, and that the caller sets from its data.
  bool standardizeInputs = false;
  /// The reverse for the first output, if a linear layer computes it. This is for regression.
  bool standardizeOutput = false;
  /// The same for these outputs. The compiler adds those that a regression loss names.
  std::vector<std::string> standardizedOutputs;
  /// `--empty`: patterns for the inputs that are fixed as empty.
  std::vector<std::string> emptyInputs;
  /// Lets a call leave out the input `position_ids`. `emptyInputs` implies this.
  bool derivePositions = false;
  LoraOptions lora;
  /// `--quantize`: 8 or 4 for frozen matrices and tables. With 0 they stay as they are.
  int64_t quantizedBits = 0;
};

/// What is trained, and how.
struct TrainingOptions {
  /// Each is `KIND[@OUTPUT[:WEIGHT]]`. With none, the caller supplies the output gradients.
  std::vector<std::string> losses;
  /// Each is `KEY=VALUE`.
  std::vector<std::string> lossOptions;
  /// `adamw`, `adamw-ort`, `sgd` or `none`. Empty means `adamw` with a loss and `none` without.
  std::string optimizer;
  bool forwardOnly = false;
  /// Updates only the rows of an embedding table that a step looked up.
  bool sparseEmbeddings = false;
  /// In bytes.
  std::optional<int64_t> workspaceBudget;
  /// In bytes, of the whole process.
  std::optional<int64_t> memoryBudget;
  /// How many threads a budget has room for. 0 means as many as this machine has.
  int64_t budgetThreads = 0;

  bool hasBudget() const { return workspaceBudget || memoryBudget; }
};

/// The machine to compile for. Empty fields mean this one.
struct TargetOptions {
  std::string cpu;
  std::string triple;
  bool cuda = false;
  /// Such as `sm_80`. Empty means the oldest that is supported, whose code runs on all later ones.
  std::string cudaArchitecture;
};

struct CompileOptions {
  /// The stem of the output files and the prefix of the exported symbol.
  std::string name = "model";
  ImportOptions import;
  TrainingOptions training;
  TargetOptions target;
  /// Products take bfloat16 operands, with float32 sums.
  bool bfloat16 = false;
  /// The optional passes to leave out, by their names in gradc-opt.
  std::vector<std::string> disabledPasses;
};

} // namespace gradc
