// Follows the samples of a batch through graph IR. Since it looks at the primitives, it holds for
// every ONNX op that imports.
#pragma once

#include "dialects/graph/Ops.h"

namespace gradc::graph {

struct Flow {
  enum class Kind : uint8_t {
    /// It is the same whatever the samples are.
    Shared,
    /// It depends on how many samples there are, or on the place of one among them.
    Counting,
    /// Each element belongs to one sample, and depends on no other.
    PerSample,
    Combined
  };
  Kind kind = Kind::Shared;
  /// Where it is PerSample, index i along the axis is of the sample `i / inner % batch`.
  int64_t axis = 0;
  Dim inner = 1;
  /// Where it is Combined, the first node that did so, as followNewOps was given it, and how.
  const void *culprit = nullptr;
  llvm::StringRef how;
  mlir::Operation *op = nullptr;

  static Flow along(int64_t axis, Dim inner = 1) {
    return {Kind::PerSample, axis, std::move(inner)};
  }
  bool isPerSample() const { return kind == Kind::PerSample; }
  bool operator==(const Flow &) const = default;
};

class SampleFlow {
public:
  /// `batch` is the extent that counts samples.
  explicit SampleFlow(Dim batch) : batch(std::move(batch)) {}
  virtual ~SampleFlow() = default;

  /// Follows the ops that were added to the block since the last call. They are `node`'s.
  void followNewOps(mlir::Block &block, const void *node);
  /// Follows a whole block, but for what is assumed.
  void followAll(mlir::Block &block);
  /// The node that combined the samples in followAll, and how.
  static std::string describe(const Flow &flow);
  Flow of(mlir::Value tensor) const { return flows.lookup(tensor); }
  void assume(mlir::Value tensor, const Flow &flow) { flows[tensor] = flow; }

  bool counts(const Dim &extent) const;
  /// How many elements in a row belong to one sample.
  static Dim runOf(const Flow &flow, ShapeRef shape);
  /// The flow along `axis` of a shape with such runs, if they fit `samples` samples there.
  static std::optional<Flow> fitRuns(const Dim &run, ShapeRef shape, int64_t axis,
                                     const Dim &samples);

protected:
  static constexpr llvm::StringRef pairs = "pairs one sample with another";

  virtual Flow derive(mlir::Operation *op) const;
  virtual Flow join(const Flow &a, const Flow &b) const;
  virtual Flow statisticOf(NormalizeOp norm) const {
    return across(norm.getInput(), norm.getAxes(), true);
  }
  Flow combined(llvm::StringRef how) const {
    return {Flow::Kind::Combined, 0, 1, culprit, how, last};
  }
  Flow joinAll(mlir::ValueRange tensors) const;

  Dim batch;

private:
  void follow(mlir::Operation *op);
  void followLoop(LoopOp loop);
  /// `to` gives the axis that the samples move to, or a negative number if they are combined.
  Flow moved(mlir::Value tensor, llvm::function_ref<int64_t(int64_t)> to) const;
  Flow across(mlir::Value tensor, AxesRef axes, bool dropsAxes) const;
  Flow reshaped(ReshapeOp op) const;
  Flow broadcast(BroadcastOp op) const;

  llvm::DenseMap<mlir::Value, Flow> flows;
  mlir::Operation *last = nullptr;
  const void *culprit = nullptr;
};

} // namespace gradc::graph
