// The places in the pipelines at which a back end adds passes of its own.
#pragma once

#include <cstdint>
#include <functional>

namespace mlir {
class OpPassManager;
}

namespace gradc {

/// In the order in which they come.
enum class Hook : uint8_t {
  /// The fused ops have been found. Nothing is rounded to bfloat16 yet, and there are no gradients.
  BeforeAutodiff,
  /// Composites are still whole. One that is not taken here is tiled and decomposed.
  Composites,
  /// All is decomposed and simplified.
  Primitives,
  /// Filters have their layout. A convolution that is not taken here becomes contractions.
  Convolutions,
  /// Convolutions are lowered, and equal ops are merged.
  Contractions,
  /// The operands of products have their final types. What is not taken here is fused.
  Products,
  /// There are kernels and launches, and no memory is planned yet.
  Kernels
};

using AddOwnPasses = std::function<void(Hook, mlir::OpPassManager &)>;

} // namespace gradc
