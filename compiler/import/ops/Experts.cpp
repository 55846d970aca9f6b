// ONNX Runtime's mixtures of experts. A loop takes the experts in turn, each on its own tokens, so
// neither the code nor the saved activations grow with their number.
#include "compiler/import/ops/Common.h"
#include "compiler/import/ops/PackedWeights.h"
#include "compiler/import/ops/Routing.h"
#include "compiler/import/translate/Translator.h"

using namespace mlir;

namespace gradc::importer {
namespace {

/// A linear layer of one expert, or of all along a first axis. Only the weight is always there.
struct Layer {
  /// They lie as in the file, with a row for each output. Zero points of whole rows are a vector.
  Tensor weight, scales, zeros, bias;
  int64_t bits = 0;

  std::array<Tensor *, 4> tensors() { return {&weight, &scales, &zeros, &bias}; }

  /// Without the bias.
  Tensor multiply(Node &n, Tensor x) const {
    if (!scales)
      return matmul(n, x, weight.convert(x.element()).moveAxis(0, 1));
    Dim columns = scales.extent(0);
    Dim blocks = scales.extent(1);
    Tensor points;
    if (zeros && zeros.rank() == 1)
      points = unpackRows(unsqueeze(zeros, 1), bits, columns).reshape({1, columns});
    else if (zeros)
      points = unpackRows(zeros.moveAxis(0, 1), bits, blocks);
    Tensor bytes =
        weight.reshape({columns, blocks, floorDiv(weight.extent(1), blocks)}).moveAxis(0, 2);
    return matmul(n, x, dequantizeBlocks(bytes, bits, scales.moveAxis(0, 1), points, x.element()));
  }

  Tensor apply(Node &n, Tensor x) const {
    Tensor y = widened(multiply(n, x));
    return bias ? y + bias.convert(y.element()) : y;
  }
};

/// Reads the layer fc1, fc2 or fc3, by its number from 0. `shape` is [experts, outputs, inputs].
using LayerReader = Layer (*)(Node &n, size_t number, ShapeRef shape);

Tensor biasIn(Node &n, size_t input, ShapeRef shape) {
  return n.hasInput(input) ? n.shapedInput(input, shape.drop_back()) : Tensor();
}

Layer floatLayer(Node &n, size_t number, ShapeRef shape) {
  size_t input = 2 + (2 * number);
  return {.weight = n.fit(n.floatInput(input), shape, n.describeInput(input)),
          .bias = biasIn(n, input + 1, shape)};
}

Layer packedLayer(Node &n, size_t number, ShapeRef shape) {
  size_t input = 2 + (3 * number);
  size_t zeros = 11 + number;
  int64_t bits = n.positive("fc" + std::to_string(number + 1) + "_expert_weight_bits",
                            n.positive("expert_weight_bits", 4));
  expect(bits == 2 || bits == 4 || bits == 8, "its weights must have 2, 4 or 8 bits");
  for (size_t codes : {input, zeros})
    expect(!n.hasInput(codes) || n.input(codes).element().isUnsignedInteger(8),
           n.describeInput(codes) + " must be uint8");

  const Dim &experts = shape[0];
  const Dim &columns = shape[1];
  int64_t perByte = 8 / bits;
  Tensor scales = n.floatInput(input + 1, 2, 3);
  Dim blocks = scales.rank() == 3 ? scales.extent(2) : 1;
  if (n.integer("block_size", 0) > 0)
    blocks = n.divide(shape[2], n.positive("block_size"), "the inputs of a layer");
  Dim bytes = n.divide(shape[2], blocks * perByte, "the inputs of a layer");
  scales = scales.rank() == 3 ? scales : unsqueeze(scales, 2);
  Layer layer{.weight = n.shapedInput(input, {experts, columns, blocks * bytes}),
              .scales = n.fit(scales, {experts, columns, blocks}, n.describeInput(input + 1)),
              .bias = biasIn(n, input + 2, shape),
              .bits = bits};
  if (n.hasInput(zeros) && n.input(zeros).rank() == 2 && blocks == 1)
    layer.zeros = n.shapedInput(zeros, {experts, ceilDiv(columns, perByte)});
  else if (n.hasInput(zeros))
    layer.zeros = n.shapedInput(zeros, {experts, columns, ceilDiv(blocks, perByte)});
  return layer;
}

Tensor activate(StringRef kind, Tensor x) {
  if (kind == "identity")
    return x;
  if (kind == "relu")
    return activation(Activation::Relu, x);
  if (kind == "relu2")
    return absPower(activation(Activation::Relu, x), 2);
  return activation(kind == "silu" ? Activation::Silu : Activation::GeluTanh, x);
}

Tensor swiglu(Node &n, Tensor gate, Tensor linear) {
  double limit = n.real("swiglu_limit", infinity);
  bool limitsAfter = n.flag("swiglu_limit_after_activation");
  auto limited = [&](Tensor x) { return select(x > limit, limit, x); };
  gate = limitsAfter ? gate : limited(gate);
  gate = gate * activation(Activation::Sigmoid, gate * n.real("activation_alpha", 1));
  return (limitsAfter ? limited(gate) : gate) *
         (clamp(linear, -limit, limit) + n.real("activation_beta", 0));
}

class Mixture {
public:
  /// The weights of fc1 are the input 2, and those of each next layer are `stride` further on.
  Mixture(Node &n, size_t stride, LayerReader read)
      : n(n), kind(n.choice("activation_type",
                            {"relu", "relu2", "gelu", "silu", "identity", "swiglu", "geglu"})),
        fusion(kind.ends_with("glu") ? n.integer("swiglu_fusion", 0) : 0) {
    bool hasThird = n.hasInput(2 + (2 * stride));
    expect(fusion >= 0 && fusion <= 2, "swiglu_fusion must be 0, 1 or 2");
    expect(!kind.ends_with("glu") || hasThird == (fusion == 0),
           "a gated activation needs either fc3 or a swiglu_fusion of 1 or 2");
    Tensor input = n.floatInput(0, 2, 3);
    Dim width = input.shape().back();
    x = input.reshape({product(ShapeRef(input.shape()).drop_back()), width});
    Shape first = withExtent(n.input(2, 3, 3).shape(), 2, width);
    Dim inner = n.divide(first[1], fusion == 0 ? 1 : 2, "the outputs of fc1");
    layers = {read(n, 0, first), read(n, 1, {first[0], width, inner})};
    if (hasThird)
      layers.push_back(read(n, 2, first));
  }

  /// `sharesInput` may hold the weights of the experts' results.
  Tensor mix(size_t sharesInput) {
    Dim experts = layers[0].weight.extent(0);
    auto ofRouter = [&](size_t input) {
      return widened(n.fit(n.floatInput(input), {x.extent(0), experts}, n.describeInput(input)));
    };
    Routing routing =
        route(n, ofRouter(1), n.hasInput(sharesInput) ? ofRouter(sharesInput) : Tensor());
    Tensors stacks = {routing.isChosen.moveAxis(1, 0), routing.shares.moveAxis(1, 0)};
    forEachTensor(layers, [&](Tensor &stack) { stacks.push_back(stack); });

    auto addExpert = [&](ArrayRef<Tensor> sums, ArrayRef<Tensor> slices) -> Tensors {
      RowList own = listRows(slices.consume_front(), n.translator.nameExtent(n.record));
      auto ofOwn = [&](Tensor all) { return moveRows(all, own.places, own.rows); };
      Tensor shares = ofOwn(unsqueeze(slices.consume_front(), 1));
      Layers expert = layers;
      forEachTensor(expert, [&](Tensor &slice) { slice = slices.consume_front(); });
      return {sums[0] + moveRows(run(expert, ofOwn(x), shares), own.rows, own.places)};
    };
    Tensor sum = n.b.loop(experts, widened(x).filled(0), stacks, addExpert)[0];
    return sum.convert(x.element()).reshape(n.input(0).shape());
  }

private:
  using Layers = SmallVector<Layer, 3>;

  static void forEachTensor(Layers &all, function_ref<void(Tensor &)> visit) {
    for (Layer &layer : all)
      for (Tensor *tensor : layer.tensors())
        if (*tensor)
          visit(*tensor);
  }

  Tensor run(const Layers &expert, Tensor rows, Tensor shares) {
    Tensor gate = expert[0].apply(n, rows);
    Tensor linear = expert.size() == 3 ? expert[2].apply(n, rows) : Tensor();
    if (fusion != 0) {
      Dim half = floorDiv(gate.extent(1), 2);
      int64_t step = fusion == 1 ? 2 : 1;
      linear = gate.sliceAxis(1, fusion == 1 ? 1 : half, half, step);
      gate = gate.sliceAxis(1, 0, half, step);
    }
    Tensor hidden = kind == "swiglu" ? swiglu(n, gate, linear) : activate(kind, gate);
    if (linear && kind != "swiglu")
      hidden = hidden * linear;
    // With the shares applied first, their gradient does not need the last product's result.
    shares = shares.convert(hidden.element());
    Tensor y = widened(expert[1].multiply(n, (hidden * shares).convert(rows.element())));
    return expert[1].bias ? y + shares * expert[1].bias.convert(y.element()) : y;
  }

  Node &n;
  StringRef kind;
  /// 1 if fc1 has the gate and the linear part in alternate outputs, and 2 if in halves.
  int64_t fusion;
  Tensor x;
  Layers layers;
};

constexpr size_t routerWeights = 14;

/// Where ONNX Runtime's kernels disagree, the attribute is followed.
void warnOfCpuKernel(Node &n, bool alwaysNormalizes) {
  if (n.flag("use_sparse_mixer"))
    n.translator.warn(n.record.label() + ": ONNX Runtime ignores use_sparse_mixer on the CPU, so "
                                         "run the export on CUDA");
  else if (alwaysNormalizes && !n.flag("normalize_routing_weights"))
    n.translator.warn(n.record.label() +
                      ": ONNX Runtime normalizes its routing weights on the CPU, and gradc does "
                      "not; set normalize_routing_weights to 1 if the model is to run there");
}

Results floatExperts(Node &n) {
  warnOfCpuKernel(n, false);
  return Mixture(n, 2, floatLayer).mix(routerWeights);
}

Results packedExperts(Node &n) {
  expect(n.text("quant_type", "int") == "int",
         "only integer weights are supported; export the model with quant_type 'int'");
  // Only CUDA reorders the weights, by default, and it has no kernel for float32.
  int64_t order = n.integer("weights_prepacked", -1);
  expect(order == 0 || (order == -1 && n.floatInput(0).element().isF32()),
         "its weights may be in the order of a CUDA kernel; export the model for the CPU, or set "
         "weights_prepacked to 0 if they are in plain order");
  warnOfCpuKernel(n, !n.hasInput(routerWeights));
  return Mixture(n, 3, packedLayer).mix(routerWeights);
}

} // namespace

OpRows expertOps() {
  return {
      {"MoE", 1, 8, floatExperts, microsoft},
      {"QMoE", 1, 21, packedExperts, microsoft},
  };
}

} // namespace gradc::importer
