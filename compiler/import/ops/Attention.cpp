// Attention and rotary embeddings, in the standard domain and as ONNX Runtime fuses them.
#include "compiler/import/ops/Common.h"
#include "compiler/import/ops/Twins.h"
#include "compiler/import/translate/Translator.h"

using namespace mlir;

namespace gradc::importer {
namespace {

/// From [batch, sequence, heads * width] to [batch, heads, sequence, width], unless it is that
/// already.
Tensor splitHeads(Node &n, Tensor x, StringRef headsName) {
  if (x.rank() == 4)
    return x;
  expect(x.rank() == 3, "queries, keys and values must have rank 3 or 4");
  int64_t heads = n.positive(headsName);
  return x
      .reshape({x.extent(0), x.extent(1), heads, n.divide(x.extent(2), heads, "the hidden size")})
      .moveAxis(2, 1);
}

Tensor mergeHeads(Tensor x) {
  return x.moveAxis(1, 2).reshape({x.extent(0), x.extent(2), x.extent(1) * x.extent(3)});
}

/// Attention in steps, between which each op adds its own masks.
class Attention {
public:
  /// The first five are [batch, heads, sequence, width], and the past may be null. `sinks` has a
  /// score for each head, which takes a share of the softmax and has no value.
  Attention(Node &n, Tensor query, Tensor newKey, Tensor newValue, Tensor pastKey, Tensor pastValue,
            Tensor sinks = {})
      : n(n), hasSink(sinks) {
    expect(!pastKey == !pastValue, "the past keys and values must come together");
    Shape keyShape = {query.extent(0), newKey.extent(1), newKey.extent(2), query.extent(3)};
    key = n.fit(newKey, keyShape, "the key");
    value = n.fit(newValue, withExtent(keyShape, 3, newValue.extent(3)), "the value");
    if (pastKey) {
      past = pastKey.extent(2);
      key = concat({n.fit(pastKey, withExtent(key.shape(), 2, past), "the past key"), key}, 2);
      value = concat(
          {n.fit(pastValue, withExtent(value.shape(), 2, past), "the past value"), value}, 2);
    }
    repeats = n.divide(query.extent(1), key.extent(1), "the query heads");
    query = widened(query);
    bool hasScale = n.has("scale") && (n.record.domain.empty() || n.real("scale") != 0);
    Tensor scale = hasScale ? n.b.scalar(n.real("scale"), query.element())
                            : n.facts.simplify(1 / sqrt(count(query.extent(3), query)));
    Tensor keys = key;
    if (hasSink) {
      // The sink is a key that matches only a further channel of the queries. As a bias it would
      // make the mask differ between heads, and have a gradient as large as the scores.
      Tensor channel = maximum(sinks.convert(query.element()), lowestSink) / scale;
      query = concat({query, channel.broadcast(withExtent(query.shape(), 3, 1), 1)}, 3);
      keys = afterSink(key, 2);
      Tensor marks = equal(n.b.iota(withExtent(keys.shape(), 3, 1), 2), 0);
      keys = concat({keys, marks.convert(key.element())}, 3);
    }
    scores = contract(query, {0, 1, 2, 4}, widened(repeatEach(keys, 1, repeats)), {0, 1, 3, 4},
                      {0, 1, 2, 3}) *
             scale;
  }

  void cap() {
    if (double limit = n.real("softcap", 0); limit > 0) {
      Tensor capped = tanh(scores / limit) * limit;
      scores = hasSink ? select(keyPlace() < 0, scores, capped) : capped;
    }
  }

  /// A sink has the place -1.
  Tensor keyPlace() const {
    Tensor places = n.b.iota({scores.extent(3)}, 0);
    return hasSink ? places - 1 : places;
  }
  /// Puts zeros for the sink, if there is one, before the keys along an axis.
  Tensor afterSink(Tensor x, int64_t axis) const {
    return hasSink ? x.padOrCrop(withExtent(x.shape(), axis, x.extent(axis) + 1),
                                 withExtent(Shape(x.rank()), axis, 1))
                   : x;
  }
  /// How far each key lies before its query, where the first query has the place `offset`.
  Tensor lookBack(Tensor offset) const {
    return n.b.iota({scores.extent(2), 1}, 0) + offset - keyPlace();
  }
  /// A number for each sample, shaped to broadcast with the scores.
  Tensor perSample(Tensor values) {
    return n.fit(values, {scores.extent(0)}, "a list of lengths")
        .reshape({scores.extent(0), 1, 1, 1});
  }

  void addBias(Tensor term) {
    Tensors both = n.broadcast({bias ? bias : count(0, scores), term.convert(scores.element())});
    bias = bias ? both[0] + both[1] : both[1];
  }
  void allow(Tensor allowed, double penalty = -infinity) {
    addBias(select(hasSink ? allowed | (keyPlace() < 0) : allowed, count(0, scores), penalty));
  }
  Tensor biased() { return bias ? scores + n.stretch(bias, scores.shape()) : scores; }

  /// A row without any key, if there may be one, gets zeros.
  Tensor weights(bool mayBeEmpty) {
    if (!mayBeEmpty || !bias || hasSink)
      return softmax(biased(), 3);
    Tensor empty = unsqueeze(equal(bias.reduce(Combiner::Max, bias.rank() - 1), -infinity), -1);
    Tensor finite = scores + n.stretch(select(empty, 0, bias), scores.shape());
    return select(n.stretch(empty, scores.shape()), 0, softmax(finite, 3));
  }

  Tensor attend(Tensor weights) const {
    Tensor values = repeatEach(afterSink(value, 2), 1, repeats).convert(weights.element());
    return contract(weights, {0, 1, 2, 4}, values, {0, 1, 4, 3}, {0, 1, 2, 3});
  }

  Tensor key, value, scores;
  Dim past;

private:
  /// It stands for minus infinity, which the zeros of the other keys would turn into NaN.
  static constexpr double lowestSink = -1e30;

  Node &n;
  bool hasSink;
  Dim repeats;
  Tensor bias;
};

Results attention(Node &n) {
  Tensor query = n.floatInput(0, 3, 4);
  Attention a(n, splitHeads(n, query, "q_num_heads"), splitHeads(n, n.input(1), "kv_num_heads"),
              splitHeads(n, n.input(2), "kv_num_heads"), n.optionalInput(4), n.optionalInput(5));
  Tensors stages = {a.scores};
  a.cap();
  stages.push_back(a.scores);

  if (n.hasInput(3)) {
    Tensor mask = n.input(3, 1, 4);
    int64_t last = mask.rank() - 1;
    Dim keys = a.scores.extent(3);
    if (provablyLess(mask.extent(last), keys) && (n.opset() >= 24 || mask.extent(last) != 1))
      mask = mask.padOrCrop(withExtent(mask.shape(), last, keys), Shape(mask.rank()),
                            n.b.scalar(mask.isFloat() ? -infinity : 0, mask.element()));
    mask.element().isInteger(1) ? a.allow(mask) : a.addBias(mask);
  }
  Tensor offset = n.b.dim(a.past);
  if (n.hasInput(6)) {
    Tensor lengths = a.perSample(n.indexInput(6));
    offset = lengths - n.b.dim(a.scores.extent(2));
    a.allow(a.keyPlace() < lengths);
  }
  int64_t left = n.integer("left_window_size", -1);
  int64_t right = n.flag("is_causal") ? 0 : n.integer("right_window_size", -1);
  if (left >= 0)
    a.allow(a.lookBack(offset) <= n.b.dim(left));
  if (right >= 0)
    a.allow(a.lookBack(offset) >= n.b.dim(-right));
  stages.push_back(a.biased());
  stages.push_back(a.weights(n.hasInput(3) || n.hasInput(6) || left >= 0));

  Tensor y = a.attend(stages.back()).convert(query.element());
  int64_t stage = n.integer("qk_matmul_output_mode", 0);
  expect(stage >= 0 && stage < std::ssize(stages), "qk_matmul_output_mode must be from 0 to 3");
  return {query.rank() == 3 ? mergeHeads(y) : y, a.key, a.value,
          stages[stage].convert(query.element())};
}

/// The masks of ONNX Runtime's Attention and MultiHeadAttention, and the result.
Tensor finishFused(Node &n, Attention &a, size_t maskInput, size_t biasInput) {
  double penalty = n.real("mask_filter_value", -10000);
  if (n.hasInput(biasInput))
    a.addBias(n.input(biasInput));
  if (n.hasInput(maskInput)) {
    Tensor mask = n.indexInput(maskInput);
    Dim batch = a.scores.extent(0);
    expect(mask.rank() >= 1 && mask.rank() <= 3, "its mask must have rank 1, 2 or 3");
    if (mask.rank() > 1) {
      a.allow(unsqueeze(mask.rank() == 2 ? unsqueeze(mask, 1) : mask, 1) > 0, penalty);
    } else if (mask.extent(0) == 2 * batch) {
      a.allow((a.keyPlace() < a.perSample(mask.sliceAxis(0, 0, batch))) &
                  (a.keyPlace() >= a.perSample(mask.sliceAxis(0, batch, batch))),
              penalty);
    } else {
      a.allow(a.keyPlace() < a.perSample(mask), penalty);
    }
  }
  if (n.flag("unidirectional"))
    a.allow(a.lookBack(n.b.dim(a.past)) >= 0);
  return mergeHeads(a.attend(a.weights(false))).convert(a.value.element());
}

/// The rest of ONNX Runtime's Attention, after the product that gives queries, keys and values.
Results attendToProjection(Node &n, Tensor product, size_t maskInput, size_t pastInput,
                           size_t biasInput) {
  expect(!n.flag("do_rotary") && !n.flag("past_present_share_buffer"),
         "do_rotary and past_present_share_buffer are not supported");
  Tensor all = importer::addBias(n, product, 2, 2);
  Axes declared = n.integers("qkv_hidden_sizes", 3, 0, 0);
  Tensors parts;
  Dim start;
  for (int64_t size : declared) {
    Dim width = size > 0 ? size : n.divide(all.extent(2), 3, "the projection");
    parts.push_back(
        splitHeads(n, all.sliceAxis(2, std::exchange(start, start + width), width), "num_heads"));
  }
  auto past = [&](int64_t index) {
    return n.hasInput(pastInput) ? pick(n.input(pastInput, 5, 5), 0, index) : Tensor();
  };
  Attention a(n, parts[0], parts[1], parts[2], past(0), past(1));
  return {finishFused(n, a, maskInput, biasInput),
          n.wantsOutput(1) ? stack({a.key, a.value}, 0) : Tensor()};
}

Results projectedAttention(Node &n) {
  return attendToProjection(n, matmul(n, n.floatInput(0, 3, 3), n.input(1, 2, 2)), 3, 4, 5);
}

Results quantizedAttention(Node &n) {
  constexpr size_t noBias = 9;
  Tensor x = dequantized(n, n.input(0, 3, 3), 3, 6);
  Tensor product = matmul(n, x, dequantized(n, n.input(1, 2, 2), 4, 7, /*axis=*/1));
  return attendToProjection(n, product.convert(n.floatInput(2).element()), 5, 8, noBias);
}

Results multiHeadAttention(Node &n) {
  Tensors parts;
  Dim start;
  for (size_t input = 0; input < 3; ++input) {
    Tensor x = n.floatInput(input, 3, input == 0 ? 3 : 4);
    if (n.hasInput(3) && x.rank() == 3)
      x = x + n.input(3, 1, 1).sliceAxis(0, std::exchange(start, start + x.extent(2)), x.extent(2));
    parts.push_back(splitHeads(n, x, "num_heads"));
  }
  Attention a(n, parts[0], parts[1], parts[2], n.optionalInput(6), n.optionalInput(7));
  return {finishFused(n, a, 4, 5), a.key, a.value};
}

/// Rotates the first pairs of each head by angles whose cosines and sines are [batch, sequence,
/// pairs].
Tensor rotate(Node &n, Tensor x, Tensor cosine, Tensor sine, bool interleaved) {
  expect(cosine.rank() == 3 && sine.rank() == 3, "the cosines and sines have the wrong rank");
  Dim pairs = cosine.extent(2);
  Dim rest = x.extent(3) - 2 * pairs;
  n.require(rest, "it rotates more than the width of a head");
  Tensor first = x.sliceAxis(3, 0, pairs, interleaved ? 2 : 1);
  Tensor second = x.sliceAxis(3, interleaved ? 1 : pairs, pairs, interleaved ? 2 : 1);
  cosine = n.stretch(unsqueeze(cosine, 1), first.shape());
  sine = n.stretch(unsqueeze(sine, 1), first.shape());
  Tensor rotated =
      stack({first * cosine - second * sine, first * sine + second * cosine}, interleaved ? 4 : 3)
          .reshape(withExtent(x.shape(), 3, 2 * pairs));
  return rest == 0 ? rotated : concat({rotated, x.sliceAxis(3, 2 * pairs, rest)}, 3);
}

/// Looks the angles up in the inputs `caches` and the next, unless `positions` is null.
Tensor rotateAt(Node &n, Tensor x, size_t caches, Tensor positions, size_t positionsInput,
                bool interleaved) {
  Tensor cosine = n.input(caches, positions ? 2 : 3, positions ? 2 : 3);
  Tensor sine = n.shapedInput(caches + 1, cosine.shape());
  if (int64_t width = n.integer("rotary_embedding_dim", 0); width > 0) {
    cosine = cosine.sliceAxis(cosine.rank() - 1, 0, width / 2);
    sine = sine.sliceAxis(sine.rank() - 1, 0, width / 2);
  }
  if (!positions)
    return rotate(n, x, cosine, sine, interleaved);
  positions = n.checkedIndices(positions, cosine.extent(0), positionsInput, false);
  return rotate(n, x, take(cosine, positions, 0), take(sine, positions, 0), interleaved);
}

Results rotaryEmbedding(Node &n) {
  Tensor x = n.floatInput(0, 3, 4);
  Tensor y = rotateAt(n, splitHeads(n, x, "num_heads"), 1,
                      n.hasInput(3) ? n.indexInput(3) : Tensor(), 3, n.flag("interleaved"));
  return x.rank() == 3 ? mergeHeads(y) : y;
}

Results fusedRotaryEmbedding(Node &n) {
  expect(n.real("scale", 1) == 1 && !n.flag("is_packed_batching"),
         "scale and is_packed_batching are not supported");
  Tensor x = n.floatInput(0, 3, 4);
  Tensor heads = x;
  if (x.rank() == 3 && n.integer("num_heads", 0) == 0) {
    Dim width = 2 * n.input(2, 2, 2).extent(1);
    heads = x.reshape(
                 {x.extent(0), x.extent(1), n.divide(x.extent(2), width, "the hidden size"), width})
                .moveAxis(2, 1);
  }
  heads = splitHeads(n, heads, "num_heads");
  Tensor positions = n.indexInput(1);
  // A single position is that of the first token.
  if (positions.rank() < 2)
    positions = n.scalarInput(1).convert(n.b.getI64Type()) + n.b.iota({1, heads.extent(2)}, 1);
  Tensor y = rotateAt(n, heads, 2, positions, 1, n.flag("interleaved"));
  return x.rank() == 3 ? mergeHeads(y) : y;
}

/// The mask of this shape whose rows were added up to give `lengths`, or null.
Tensor maskBehind(Tensor lengths, ShapeRef shape) {
  Operation *op = lengths.value().getDefiningOp();
  while (isa_and_nonnull<ConvertOp, ReshapeOp, BroadcastOp, BinaryOp>(op))
    op = op->getOperand(isa<BinaryOp>(op) && splatValue(op->getOperand(0)) ? 1 : 0).getDefiningOp();
  auto sum = dyn_cast_or_null<ReduceOp>(op);
  bool fits = sum && sum.getKind() == Combiner::Sum && sum.getAxes() == AxesRef{1} &&
              product(shapeOf(sum.getInput())) == product(shape);
  return fits ? lengths.builder()(sum.getInput()).reshape(shape) : Tensor();
}

/// How many keys of each sample are no padding, or null if all are. The op takes the first so many,
/// so a mask that has its padding anywhere else fails the call.
Tensor countKeys(Node &n, Attention &a) {
  Shape tokens = {a.key.extent(0), a.key.extent(2)};
  Tensor lasts = n.indexInput(5);
  lasts = n.fit(lasts.reshape({product(lasts.shape())}), {tokens[0]}, n.describeInput(5));
  if (n.hasInput(16))
    n.b.check(equal(n.fit(n.indexInput(16), lasts.shape(), n.describeInput(16)), lasts + 1),
              n.b.iota(lasts.shape(), 0),
              n.record.label() + ": its cache is empty, so query_seqlens must be seqlens_k + 1, "
                                 "but for sample {} it is not");
  if (n.facts.bounds(lasts).within(tokens[1] - 1, tokens[1] - 1))
    return {};
  n.translator.noteIndexLimit(lasts, tokens[1].lower());
  n.checkRange(lasts, -1, tokens[1] - 1, n.describeInput(5));
  if (Tensor mask = maskBehind(lasts, tokens)) {
    Tensor attended = mask.convert(n.b.getI1Type());
    Tensor count = attended.convert(n.b.getI64Type()).sum(Axes{1});
    n.b.check(equal(attended, n.b.iota(tokens, 1) < count.unreduce(tokens, 1)), n.b.iota(tokens, 0),
              n.record.label() + ": it takes padding only after the tokens, but the mask of sample "
                                 "{} has some before a token; pad on the right");
  }
  return a.perSample(maximum(lasts, 0) + 1);
}

/// In a prompt the op reads only the first of its position ids, and counts on from there.
Tensor promptPositions(Node &n, const Dim &length) {
  Tensor places = n.b.iota({1, length}, 1);
  if (!n.hasInput(9))
    return places;
  Tensor ids = n.indexInput(9);
  n.require(product(ids.shape()) - 1, n.describeInput(9) + " is empty");
  return places + pick(ids.reshape({product(ids.shape())}), 0, 0);
}

/// The RMS norm of each head of the queries or the keys, by the weight in an input.
Tensor normalizeHeads(Node &n, Tensor x, size_t input, StringRef epsilonName) {
  double epsilon = n.real(epsilonName, n.real("qk_norm_epsilon", 1e-6));
  Tensor y = normalize(widened(x), 3, epsilon, /*centered=*/false).normalized;
  return (y * alongAxis(n, input, y.shape(), 3).convert(y.element())).convert(x.element());
}

/// A smooth softmax has a sink of 0. Null if the node has neither.
Tensor sinksOf(Node &n, Tensor query) {
  if (n.hasInput(11))
    return n.shapedInput(11, {query.extent(1)});
  return n.integer("smooth_softmax", 0) > 0 ? n.b.splat({query.extent(1)}, 0, query.element())
                                            : Tensor();
}

/// Only for a whole prompt, since a cache that is updated in place has no use in training.
Results groupQueryAttention(Node &n) {
  for (size_t input : {3, 4})
    expect(!n.hasInput(input) || n.input(input, 4, 4).extent(2) == 0,
           "its past keys and values must be empty; name their inputs with --empty");
  expect(n.integer("kv_cache_bit_width", 0) == 0 && n.text("k_quant_type", "NONE") == "NONE" &&
             n.text("v_quant_type", "NONE") == "NONE",
         "a quantised cache is not supported; export the model with a plain one");
  expect(n.hasInput(14) == n.hasInput(15), "q_norm_weight and k_norm_weight must come together");
  bool isCausal = n.flag("causal", true);
  int64_t window = n.integer("local_window_size", -1);
  expect(window == -1 || (isCausal && window > 0),
         "local_window_size must be -1, or above 0 if the attention is causal");
  expect(window > 0 || !n.flag("sliding_window_cache"),
         "sliding_window_cache needs a local_window_size");
  Tensor packed = n.floatInput(0, 3, 3);
  Tensors parts;
  Dim start;
  for (size_t input = 0; input < 3; ++input) {
    StringRef headsName = input == 0 ? "num_heads" : "kv_num_heads";
    Tensor x = n.hasInput(1) ? n.input(input, 3, 3) : packed;
    if (!n.hasInput(1)) {
      Dim width = n.positive(headsName) *
                  n.divide(x.extent(2), n.positive("num_heads") + 2 * n.positive("kv_num_heads"),
                           "the packed heads");
      x = x.sliceAxis(2, std::exchange(start, start + width), width);
    }
    x = splitHeads(n, x, headsName);
    if (n.hasInput(14) && input < 2)
      x = normalizeHeads(n, x, 14 + input, input == 0 ? "q_norm_epsilon" : "k_norm_epsilon");
    if (n.flag("do_rotary") && input < 2)
      x = rotateAt(n, x, 7, promptPositions(n, x.extent(2)), 9, n.flag("rotary_interleaved"));
    parts.push_back(x);
  }
  Attention a(n, parts[0], parts[1], parts[2], {}, {}, sinksOf(n, parts[0]));
  a.cap();
  if (n.hasInput(10))
    a.addBias(a.afterSink(n.input(10, 4, 4), 3));
  Tensor distance = a.lookBack(n.b.dim(0));
  Tensor keys = countKeys(n, a);
  if (isCausal)
    a.allow(window > 0 ? (distance >= 0) & (distance < n.b.dim(window)) : distance >= 0);
  if (keys)
    a.allow(a.keyPlace() < keys);
  // The window of a padded position may hold only padding.
  Tensor y = a.attend(a.weights(keys && window > 0));
  return {mergeHeads(y).convert(packed.element()), a.key, a.value};
}

} // namespace

OpRows attentionOps() {
  return {
      {"Attention", 1, 6, projectedAttention, microsoft},
      {"Attention", 23, 7, attention},
      {"GroupQueryAttention", 1, 17, groupQueryAttention, microsoft},
      {"MultiHeadAttention", 1, 8, multiHeadAttention, microsoft},
      {"QAttention", 1, 9, quantizedAttention, microsoft},
      {"RotaryEmbedding", 1, 4, fusedRotaryEmbedding, microsoft},
      {"RotaryEmbedding", 23, 4, rotaryEmbedding},
  };
}

} // namespace gradc::importer
