// What the ops of FusedOps.td demand of their types and attributes.
#include "dialects/graph/Expectations.h"

using namespace mlir;

namespace gradc::graph::rules {
namespace {

Shape floatShape(Value tensor, int64_t rank, StringRef what) {
  expectKind(isa<FloatType>(elementOf(tensor)), tensor, what);
  expect(rankOf(tensor) == rank,
         what + " needs " + Twine(rank) + " axes, not the shape " + toString(shapeOf(tensor)));
  return shapeOf(tensor);
}

void expectLike(Value tensor, Value model, StringRef what) {
  expectTensor(tensor, shapeOf(model), elementOf(model), what);
}

void expectIndices(Value indices, const Dim &count, StringRef what) {
  expectTensor(indices, count, IntegerType::get(indices.getContext(), 64), what);
}

void checkTerms(Value single, ValueRange terms, ArrayRef<double> scales) {
  expectKind(isa<FloatType>(elementOf(single)), single, "scaling");
  expect(!terms.empty() && terms.size() == scales.size(), "each term needs one scale");
  for (Value term : terms)
    expectLike(term, single, "a scaled term");
}

template <typename Op>
void checkAttention(Op op, Value result) {
  Shape query = floatShape(op.getQuery(), 4, "a query");
  Shape value = floatShape(op.getValue(), 4, "a value");
  Type element = elementOf(op.getQuery());
  expect(query[1] == value[1] || (value[1] != 0 && exactDiv(query[1], value[1])),
         "the query's heads must be a multiple of the key's");
  expectTensor(op.getKey(), {query[0], value[1], value[2], query[3]}, element, "the key");
  expectTensor(op.getValue(), {query[0], value[1], value[2], value[3]}, element, "the value");
  Shape scores{query[0], query[1], query[2], value[2]};
  if (ValueRange packing = op.getPacking(); !packing.empty()) {
    expect(packing.size() == 4 && query[0] == 1 && rankOf(op.getBias()) == 4,
           "packed attention has one batch of rows, and four tensors that place them");
    scores = shapeOf(op.getBias());
    scores[1] = query[1];
    Type i64 = IntegerType::get(op.getContext(), 64);
    expectIndices(packing[0], query[2], "the queries' places");
    expectTensor(packing[1], {scores[0], scores[2]}, i64, "the queries' rows");
    expectIndices(packing[2], value[2], "the keys' places");
    expectTensor(packing[3], {scores[0], scores[3]}, i64, "the keys' rows");
  }
  expectTensor(op.getBias(), scores, element, "the bias");
  expectTensor(op.getAllowed(), scores, IntegerType::get(op.getContext(), 1), "the mask");
  expectTensor(op.getFill(), scores, element, "the fill");
  expectTensor(op.getKeep(), scores, element, "dropout's multiplier");
  expectTensor(result, {query[0], query[1], query[2], value[3]}, element, "the result");
}

template <typename Op>
void checkOutputLoss(Op op, Value loss) {
  Shape input = floatShape(op.getInput(), 2, "an output layer's input");
  Dim classes = floatShape(op.getWeight(), 2, "an output layer's weight")[0];
  Type element = elementOf(op.getInput());
  expectTensor(op.getWeight(), {classes, input[1]}, element, "the weight");
  expectTensor(op.getBias(), classes, element, "the bias");
  expectIndices(op.getLabels(), input[0], "the labels tensor");
  expectTensor(loss, input[0], element, "the loss");
}

void checkEmbedding(Value table, Value indices, Value rows, int64_t paddingIndex) {
  Shape shape = floatShape(table, 2, "an embedding table");
  Dim count = floatShape(rows, 2, "an embedding")[0];
  expectIndices(indices, count, "the indices tensor");
  expectTensor(rows, {count, shape[1]}, elementOf(table), "the embedding");
  expect(paddingIndex >= -1 && paddingIndex < shape[0].upper(),
         "the padding index " + Twine(paddingIndex) + " is outside a table of " + shape[0].str() +
             " rows");
}

void check(ScaledSumOp op) { checkTerms(op, op.getInputs(), op.getScales()); }
void check(BatchScaleOp op) { checkTerms(op.getInput(), op.getResults(), op.getScales()); }
void check(AttentionOp op) { checkAttention(op, op); }

void check(AttentionGradOp op) {
  checkAttention(op, op.getResultGradient());
  for (auto [gradient, operand] : llvm::zip(op.getResults(), op.getOperands()))
    expectLike(gradient, operand, "a gradient");
}

void check(LinearCrossEntropyOp op) { checkOutputLoss(op, op); }

void check(LinearCrossEntropyGradOp op) {
  checkOutputLoss(op, op.getLossGradient());
  for (auto [gradient, operand] : llvm::zip(op.getResults(), op.getOperands()))
    expectLike(gradient, operand, "a gradient");
}

void check(EmbeddingOp op) {
  checkEmbedding(op.getTable(), op.getIndices(), op, op.getPaddingIndex());
}

void check(EmbeddingGradOp op) {
  checkEmbedding(op, op.getIndices(), op.getResultGradient(), op.getPaddingIndex());
}

} // namespace

void checkFusedOp(Operation *op) {
  TypeSwitch<Operation *>(op)
      .Case<ScaledSumOp, BatchScaleOp, AttentionOp, AttentionGradOp, LinearCrossEntropyOp,
            LinearCrossEntropyGradOp, EmbeddingOp, EmbeddingGradOp>(
          [](auto typed) { check(typed); });
}

} // namespace gradc::graph::rules
