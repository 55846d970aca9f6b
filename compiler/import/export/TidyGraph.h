#pragma once

namespace onnx {
class GraphProto;
} // namespace onnx

namespace gradc::importer {

/// Puts the nodes of an edited graph in order, as ONNX requires, and drops the nodes and
/// initializers that no output needs. The same goes for the graphs within it.
void tidyGraph(onnx::GraphProto &graph);

} // namespace gradc::importer
