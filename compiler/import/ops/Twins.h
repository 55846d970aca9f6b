// Rounding passes its gradient straight through, as in PyTorch's fake quantisation: the integers
// get a twin in floating point, which the ops that undo the quantisation read.
#pragma once

#include "compiler/import/translate/Node.h"

namespace gradc::importer {

/// Rounds `steps` and adds a zero point, which may be null. It saturates at the ends of `element`,
/// or of the node's result if that is packed.
Tensor quantized(Node &n, Tensor steps, Tensor zero, mlir::Type element);

/// Floats with the values of these integers and a gradient, if they were quantised or follow from
/// some that were. Any other tensor stays as it is.
Tensor twinOf(Node &n, Tensor tensor);

/// The float32 that integers stand for, by the inputs that hold their scale and any zero point.
/// Those have one value, or with an `axis` they may have one for each place along it.
Tensor dequantized(Node &n, Tensor integers, size_t scale, size_t zero,
                   std::optional<int64_t> axis = {});
/// The reverse. The integers have the zero point's type, and without one they have `element`.
Tensor requantized(Node &n, Tensor x, size_t scale, size_t zero, mlir::Type element);

} // namespace gradc::importer
