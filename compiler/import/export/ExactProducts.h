#pragma once

namespace onnx {
class GraphProto;
} // namespace onnx

namespace gradc::importer {

/// On x86-64 without VNNI, ONNX Runtime saturates the sums of unsigned activations times signed
/// weights, and then computes another model than the one that trained. This hands it the same
/// weights as unsigned numbers, by nodes that it folds when it loads the model. Returns whether it
/// added any, which are then out of order.
bool makeProductsExact(onnx::GraphProto &graph);

} // namespace gradc::importer
