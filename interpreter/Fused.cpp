// The ops of FusedOps.td, one row at a time and straight from their definitions.
#include "interpreter/Definitions.h"

#include <cmath>

using namespace mlir;
using namespace gradc::graph;

namespace gradc::interpreter {
namespace {

using Reals = std::vector<double>;

/// The cells along the last axis, at one row-major place of the other axes.
ArrayRef<Cell> rowOf(const Array &array, int64_t row) {
  return ArrayRef(array.cells).slice(row * array.shape.back(), array.shape.back());
}

void addToRow(Array &array, int64_t row, double factor, ArrayRef<Cell> terms) {
  for (auto [i, term] : llvm::enumerate(terms))
    array.cells[row * terms.size() + i].real += factor * term.real;
}

double dot(ArrayRef<Cell> a, ArrayRef<Cell> b) {
  double sum = 0;
  for (auto [x, y] : llvm::zip_equal(a, b))
    sum += x.real * y.real;
  return sum;
}

Reals logSoftmax(Reals x) {
  double largest = -HUGE_VAL;
  for (double value : x)
    largest = std::max(largest, value);
  double sum = 0;
  for (double value : x)
    sum += std::exp(value - largest);
  for (double &value : x)
    value = value - largest - std::log(sum);
  return x;
}

/// What one query makes of its keys.
struct AttentionRow {
  int64_t query;
  /// The rows of its keys and values, and where each one's score is in the masks.
  Extents keys, scores;
  Reals probabilities;
  /// After dropout.
  Reals weights;
};

/// The row of a query or a key in its tensor, or -1 if packing has left it out.
int64_t rowAt(const Array &tensor, const Array *rows, int64_t sample, int64_t head, int64_t place) {
  if (!rows)
    return (sample * tensor.shape[1] + head) * tensor.shape[2] + place;
  int64_t row = rows->cells[sample * rows->shape[1] + place].integer;
  return row < 0 ? row : head * tensor.shape[2] + row;
}

/// Leaves out the rows that the guard turns into zeros.
template <typename Op>
void forEachQuery(Op op, const Step &step, function_ref<void(const AttentionRow &)> visit) {
  const Array &query = step.operand(0);
  const Array &key = step.operand(1);
  double scale = op.getScale().convertToDouble();
  ExtentsRef shape = step.operand(3).shape;
  bool packed = !op.getPacking().empty();
  const Array *queryRows = packed ? step.operands.end()[-3] : nullptr;
  const Array *keyRows = packed ? step.operands.back() : nullptr;
  for (int64_t i = 0; i < elementCount(shape.drop_back()); ++i) {
    int64_t sample = i / shape[2] / shape[1];
    int64_t head = i / shape[2] % shape[1];
    AttentionRow row{rowAt(query, queryRows, sample, head, i % shape[2])};
    if (row.query < 0)
      continue;
    Reals scores;
    for (int64_t t = 0; t < shape[3]; ++t) {
      int64_t own = rowAt(key, keyRows, sample, head / (shape[1] / key.shape[1]), t);
      if (own < 0)
        continue;
      row.keys.push_back(own);
      row.scores.push_back(i * shape[3] + t);
      auto mask = [&](size_t index) { return step.operand(index).cells[row.scores.back()]; };
      double score = scale * dot(rowOf(query, row.query), rowOf(key, own));
      scores.push_back(mask(4).integer ? score + mask(3).real : mask(5).real);
    }
    for (auto [place, logarithm] : llvm::zip(row.scores, logSoftmax(scores))) {
      double keep = step.operand(6).cells[place].real;
      row.probabilities.push_back(std::exp(logarithm));
      row.weights.push_back(keep == 0 ? 0 : std::exp(logarithm) * keep);
    }
    if (!op.getGuarded() || scores.empty() || !std::isnan(row.probabilities.front()))
      visit(row);
  }
}

/// Visits the samples whose label is a class, with their log-softmax.
void forEachSample(const Step &step, function_ref<void(int64_t, int64_t, const Reals &)> visit) {
  const Array &bias = step.operand(2);
  for (auto [sample, label] : llvm::enumerate(step.operand(3).cells)) {
    if (label.integer < 0 || label.integer >= bias.size())
      continue;
    auto n = static_cast<int64_t>(sample);
    Reals logits;
    for (int64_t v = 0; v < bias.size(); ++v)
      logits.push_back(dot(rowOf(step.operand(0), n), rowOf(step.operand(1), v)) + bias.number(v));
    visit(n, label.integer, logSoftmax(logits));
  }
}

int64_t checkedRow(const Array &table, Cell index) {
  if (index.integer < 0 || index.integer >= table.shape[0])
    throw Error("an embedding's index " + std::to_string(index.integer) + " is out of range");
  return index.integer;
}

} // namespace

void execute(ScaledSumOp op, Step &step) {
  for (auto [input, scale] : llvm::zip(step.operands, op.getScales()))
    addToRow(step.result(), 0, scale, input->cells);
}

void execute(BatchScaleOp op, Step &step) {
  for (auto [result, scale] : llvm::zip(step.results, op.getScales()))
    addToRow(result, 0, scale, step.operand(0).cells);
}

void execute(AttentionOp op, Step &step) {
  forEachQuery(op, step, [&](const AttentionRow &row) {
    for (int64_t t = 0; t < std::ssize(row.weights); ++t)
      addToRow(step.result(), row.query, row.weights[t], rowOf(step.operand(2), row.keys[t]));
  });
}

void execute(AttentionGradOp op, Step &step) {
  double scale = op.getScale().convertToDouble();
  forEachQuery(op, step, [&](const AttentionRow &row) {
    int64_t keys = std::ssize(row.weights);
    ArrayRef<Cell> dy = rowOf(step.operand(7), row.query);
    Reals shares;
    for (int64_t t = 0; t < keys; ++t) {
      shares.push_back(row.weights[t] * dot(dy, rowOf(step.operand(2), row.keys[t])));
      addToRow(step.results[2], row.keys[t], row.weights[t], dy);
    }
    double total = std::accumulate(shares.begin(), shares.end(), 0.0);
    for (int64_t t = 0; t < keys; ++t) {
      if (!step.operand(4).cells[row.scores[t]].integer)
        continue;
      double slope = shares[t] - row.probabilities[t] * total;
      addToRow(step.results[0], row.query, scale * slope, rowOf(step.operand(1), row.keys[t]));
      addToRow(step.results[1], row.keys[t], scale * slope, rowOf(step.operand(0), row.query));
      step.results[3].cells[row.scores[t]].real = slope;
    }
  });
}

void execute(LinearCrossEntropyOp, Step &step) {
  forEachSample(step, [&](int64_t sample, int64_t label, const Reals &logarithms) {
    step.result().cells[sample].real = -logarithms[label];
  });
}

void execute(LinearCrossEntropyGradOp, Step &step) {
  forEachSample(step, [&](int64_t sample, int64_t label, const Reals &logarithms) {
    for (int64_t v = 0; v < std::ssize(logarithms); ++v) {
      double slope = (std::exp(logarithms[v]) - (v == label)) * step.operand(4).number(sample);
      addToRow(step.results[0], sample, slope, rowOf(step.operand(1), v));
      addToRow(step.results[1], v, slope, rowOf(step.operand(0), sample));
      step.results[2].cells[v].real += slope;
    }
  });
}

void execute(EmbeddingOp, Step &step) {
  const Array &table = step.operand(0);
  auto next = step.result().cells.begin();
  for (Cell index : step.operand(1).cells)
    next = llvm::copy(rowOf(table, checkedRow(table, index)), next);
}

void execute(EmbeddingGradOp op, Step &step) {
  const Array &indices = step.operand(1);
  DenseMap<int64_t, double> counts;
  for (Cell index : indices.cells)
    ++counts[checkedRow(step.result(), index)];
  for (int64_t n = 0; n < indices.size(); ++n)
    if (int64_t row = indices.cells[n].integer; row != op.getPaddingIndex())
      addToRow(step.result(), row, op.getScaleByFrequency() ? 1 / counts[row] : 1,
               rowOf(step.operand(0), n));
}

} // namespace gradc::interpreter
