// The ONNX ops that import, by domain, name and first opset.
#pragma once

#include "compiler/import/translate/Node.h"

namespace gradc::importer {

/// What a node yields. An output that the node does not list may be null or left off.
struct Results : Tensors {
  Results(Tensor only) : Tensors{only} {}           // NOLINT(google-explicit-constructor)
  Results(Tensors all) : Tensors(std::move(all)) {} // NOLINT(google-explicit-constructor)
  Results(std::initializer_list<Tensor> all) : Tensors(all) {}
};

constexpr size_t variadic = SIZE_MAX;
constexpr llvm::StringLiteral microsoft = "com.microsoft";
constexpr llvm::StringLiteral classicMl = "ai.onnx.ml";

/// It holds from its opset until that of the next row with the same name.
struct OpRow {
  llvm::StringRef name;
  int64_t opset;
  size_t maxInputs;
  Results (*import)(Node &);
  llvm::StringRef domain = "";
};

using OpRows = std::vector<OpRow>;

// One for each file in ops/.
OpRows activationOps();
OpRows attentionOps();
OpRows controlFlowOps();
OpRows convolutionOps();
OpRows elementwiseOps();
OpRows embeddingOps();
OpRows expertOps();
OpRows featureOps();
OpRows generatorOps();
OpRows indexingOps();
OpRows layoutOps();
OpRows lossOps();
OpRows matrixOps();
OpRows normalizationOps();
OpRows poolingOps();
OpRows quantizationOps();
OpRows quantizedLayerOps();
OpRows randomOps();
OpRows recurrentOps();
OpRows reductionOps();
OpRows resizeOps();
OpRows samplingOps();
OpRows selectionOps();
OpRows signalOps();
OpRows slicingOps();

/// Null for a node whose op, or one of whose attributes, is not supported.
const OpRow *findOp(const NodeRecord &node);

struct Unsupported {
  /// Null for an input or output of the model, which `reason` names.
  const NodeRecord *node;
  std::string reason;
};

/// Why findOp finds nothing.
std::string whyUnknown(const NodeRecord &node);
/// With `partition`, nodes that the host can take are not among them.
std::vector<Unsupported> findUnsupported(Model &model, bool partition);

} // namespace gradc::importer
