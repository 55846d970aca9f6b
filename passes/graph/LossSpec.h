// What --loss and --loss-option mean. Parsing throws gradc::Error.
#pragma once

#include "dialects/graph/Ops.h"

namespace gradc::graph {

enum class LossKind : uint8_t {
  CrossEntropy,
  CausalLm,
  MeanSquare,
  L1,
  BinaryCrossEntropy,
  Ctc,
  Contrastive,
  Output,
  File
};

inline bool takesClasses(LossKind kind) {
  return kind == LossKind::CrossEntropy || kind == LossKind::CausalLm;
}

/// A graph.check with this attribute is of the loss, though it reads no label.
constexpr llvm::StringLiteral lossCheckMark = "of_loss";

/// One weighted part of the loss.
struct LossTerm {
  LossKind kind;
  DeclareOp output; ///< A file may have none.
  double weight = 1;
  llvm::StringRef text; ///< As the user gave it.
  llvm::StringRef file;
};

enum class Pooling : uint8_t { Mean, First };

struct LossOptions {
  bool mean = true;
  int64_t ignoreIndex = -100;
  std::optional<int64_t> classAxis;
  std::vector<double> classWeights;
  double smoothing = 0;
  std::vector<double> positiveWeights;
  int64_t mostLabels = 512;
  bool zeroInfinity = false;
  double temperature = 0.05;
  bool isSymmetric = false;
  Pooling pooling = Pooling::Mean;
};

/// The ONNX file that a loss names, or nothing.
llvm::StringRef lossFileIn(llvm::StringRef text);
LossTerm parseLossTerm(llvm::StringRef text, llvm::ArrayRef<DeclareOp> outputs);
/// Refuses an option that none of the terms takes.
LossOptions parseLossOptions(llvm::ArrayRef<std::string> texts, llvm::ArrayRef<LossTerm> terms);

} // namespace gradc::graph
