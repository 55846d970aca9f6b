#pragma once

#include "runtime/program/Program.h"

#include <vector>

namespace gradc::rt {

using Views = std::span<const DLTensor>;

/// Which tensor a view stands for, in messages: "input 'x'".
struct Role {
  std::string_view kind;
  const gradc_abi_tensor &tensor;
};

/// The data of a view, which must be dense and have the tensor's type and this shape. It may
/// be in the memory of the CPU, or of this CUDA device.
std::byte *checkedData(const Role &role, const DLTensor &view, Shape shape,
                       std::optional<int> device = {});

/// Checks the caller's tensors, and holds the tables that a call gets. Allocates only when made.
class Arguments {
public:
  enum class Labels : uint8_t { Needed, Ignored };

  explicit Arguments(const Program &program);

  /// Reads the dimensions off the inputs' shapes, and works out every other shape.
  void resolve(Views views, Labels labels);
  /// Works out the shapes for dimensions that were resolved before.
  void restore(Shape saved);
  /// Replaces the bounds of computed extents, given the dimensions of a frame that has run.
  void settleOutputs(Shape ofFrame);
  void bindInputs(Views views, Labels labels);

  /// Points `table` at the views that are present and at `standIns` for the rest.
  void bind(gradc_kind kind, bool gradients, Views views, std::span<void *const> standIns,
            std::span<void *> table);
  /// Fails if the call would write memory that it also reads, or write it twice.
  void requireSeparateOutputs() const;

  Shape shape(gradc_kind kind, size_t index) const;
  /// The samples, and the elements of each. The phase must have features.
  Shape featureShape(gradc_phase phase) const;

  std::vector<int64_t> dimensions;
  std::vector<void *> inputs;
  std::vector<void *> outputs;
  std::vector<void *> inputGradients;
  std::vector<void *> outputGradients;
  std::optional<int> device;
  bool hasDeviceTensors = false; ///< Set by binding one.

private:
  std::byte *dataOf(const Role &role, const DLTensor &view, Shape shape);
  void readDimensions(size_t input, const DLTensor &view);
  void requireCount(gradc_kind kind, Views views) const;

  const Program &program;
  std::vector<const gradc_abi_tensor *> dimensionSources;
  std::vector<std::vector<std::byte>> leftOut; ///< What stands for each optional input.
  std::vector<int64_t> extents;
  std::vector<size_t> firstExtent; ///< For each input, each output and each phase.
};

} // namespace gradc::rt
