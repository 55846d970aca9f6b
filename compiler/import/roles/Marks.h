// What a node does in training, beyond what ONNX can say. Marks are kept in a node's metadata, so
// that other runtimes take the model as it is. docs/formats.md lists them.
#pragma once

#include <cstdint>
#include <optional>

namespace onnx {
class NodeProto;
} // namespace onnx

namespace gradc::importer {

struct Marks {
  bool stopsGradient = false;
  /// Whether a Dropout or a BatchNormalization is in training mode. An Identity with this mark
  /// gives the bool that tells training from evaluation.
  std::optional<bool> trains;
  /// For a Gather of rows.
  std::optional<int64_t> paddingRow;
  bool scalesByFrequency = false;
  bool isSparse = false;
  /// For a recurrent layer whose second bias is padding.
  bool hasOneBias = false;
  /// For a BatchNormalization without running statistics. ONNX can say this, so it is not written.
  bool usesBatchStatistics = false;
};

Marks readMarks(const onnx::NodeProto &node);
/// Adds those that the node lacks.
void writeMarks(const Marks &marks, onnx::NodeProto &node);

} // namespace gradc::importer
