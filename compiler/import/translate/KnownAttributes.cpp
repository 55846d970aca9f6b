// An attribute is listed if its op's function reads it, or if it cannot change the result, as a
// seed or a hint. test/onnx/test_attributes.py holds each op to that, and says why for the second
// kind.
#include "compiler/import/translate/KnownAttributes.h"

#include "compiler/import/translate/Registry.h"

#include <set>

using namespace mlir;

namespace gradc::importer {
namespace {

/// Each of these ops has each of these attributes. An op may be in several rows.
struct AttributeRow {
  StringLiteral ops;
  StringLiteral attributes;
  /// The opsets that have them, where others would give the node another meaning.
  int64_t first = 0;
  int64_t last = INT64_MAX;
};

constexpr AttributeRow standardRows[] = {
    {"AffineGrid GridSample", "align_corners"},
    {"ArgMax ArgMin", "axis keepdims select_last_index"},
    {"Attention", "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode "
                  "right_window_size scale softcap softmax_precision"},
    {"AveragePool Conv ConvInteger ConvTranspose LpPool MaxPool QLinearConv",
     "auto_pad dilations kernel_shape pads strides"},
    {"AveragePool LpPool MaxPool", "ceil_mode"},
    {"AveragePool", "count_include_pad"},
    {"BatchNormalization", "epsilon momentum spatial"},
    {"BatchNormalization", "training_mode", 14},
    {"Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike",
     "dtype seed"},
    {"BitCast Cast", "to"},
    {"BitShift", "direction"},
    {"BlackmanWindow HammingWindow HannWindow", "output_datatype periodic"},
    {"Cast CastLike", "round_mode saturate"},
    {"CausalConvWithState", "activation dilation"},
    {"Celu Elu LeakyRelu SwiGLU Swish ThresholdedRelu", "alpha"},
    {"CenterCropPad Squeeze Unsqueeze", "axes"},
    {"Clip", "max min"},
    {"Col2Im", "dilations pads strides"},
    {"Concat DFT Flatten Gather GatherElements Hardmax LogCumSumExp LogSoftmax OneHot Scatter "
     "Softmax",
     "axis"},
    {"ConstantOfShape", "value"},
    {"Conv ConvInteger ConvTranspose QLinearConv", "group"},
    {"ConvTranspose", "output_padding output_shape"},
    {"CumProd CumSum", "exclusive reverse"},
    {"DFT", "inverse onesided"},
    {"DeformConv", "dilations group kernel_shape offset_group pads strides"},
    {"DepthToSpace SpaceToDepth", "blocksize mode"},
    {"DequantizeLinear QuantizeLinear", "axis block_size output_dtype"},
    {"Dropout", "ratio seed"},
    {"Einsum", "equation"},
    {"EyeLike", "dtype k"},
    {"GRU LSTM RNN",
     "activation_alpha activation_beta activations clip direction hidden_size layout"},
    {"GRU", "linear_before_reset"},
    {"GatherND", "batch_dims"},
    {"GeGLU Gelu", "approximate"},
    {"Gemm", "alpha beta transA transB"},
    {"GlobalLpPool LpPool", "p"},
    {"GridSample", "mode padding_mode"},
    {"GroupNormalization", "epsilon num_groups stash_type"},
    {"GroupedMatMul", "transB"},
    {"HammingWindow HardSigmoid", "alpha beta"},
    {"If", "else_branch then_branch"},
    {"InstanceNormalization", "epsilon"},
    {"IsInf", "detect_negative detect_positive"},
    {"LRN", "alpha beta bias size"},
    {"LSTM", "input_forget"},
    {"LayerNormalization RMSNormalization SimplifiedLayerNormalization", "axis epsilon stash_type"},
    {"LinearAttention", "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads"},
    {"Loop", "body"},
    {"LpNormalization", "axis p"},
    {"MaxPool", "storage_order"},
    {"MaxRoiPool", "pooled_shape spatial_scale"},
    {"MaxUnpool", "kernel_shape pads strides"},
    {"MeanVarianceNormalization", "axes epsilon"},
    {"MelWeightMatrix", "output_datatype"},
    {"Mod", "fmod"},
    {"Multinomial", "sample_size"},
    {"NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", "ignore_index reduction"},
    {"Pack Unpack", "axis bits group_size radix"},
    {"Pack", "output_type"},
    {"Pad Upsample", "mode"},
    {"Pad", "pads value", 0, 10},
    {"QuantizeLinear", "precision saturate"},
    {"RandomNormal RandomNormalLike", "mean scale"},
    {"RandomNormal RandomUniform", "shape"},
    {"RandomUniform RandomUniformLike", "high low"},
    {"Range", "stash_type"},
    {"ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
     "ReduceSum ReduceSumSquare",
     "axes keepdims noop_with_empty_axes"},
    {"Reshape", "allowzero"},
    {"Resize", "mode"},
    {"Resize",
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
     "extrapolation_value keep_aspect_ratio_policy nearest_mode",
     11},
    {"ReverseSequence", "batch_axis time_axis"},
    {"RoiAlign", "coordinate_transformation_mode mode output_height output_width sampling_ratio "
                 "spatial_scale"},
    {"RotaryEmbedding", "interleaved num_heads rotary_embedding_dim"},
    {"STFT", "onesided"},
    {"Scan", "body num_scan_inputs"},
    {"Scan", "directions", 0, 8},
    {"Scan", "scan_input_axes scan_input_directions scan_output_axes scan_output_directions", 9},
    {"ScatterElements", "axis reduction"},
    {"ScatterND", "reduction"},
    {"Selu", "alpha gamma"},
    {"Shape", "end start"},
    {"Shrink", "bias lambd"},
    {"Slice", "axes ends starts", 0, 9},
    {"Split", "axis num_outputs split"},
    {"TensorScatter", "axis mode"},
    {"Compress Unique", "axis"},
    {"Unique", "sorted"},
    {"TopK", "axis largest sorted"},
    {"TopK", "k", 0, 9},
    {"Transpose", "perm"},
    {"Trilu", "upper"},
    {"Upsample", "scales", 0, 8},
};

constexpr AttributeRow microsoftRows[] = {
    {"ATenOp", "custom_attributes_json name operator overload_name"},
    {"Attention MultiHeadAttention QAttention", "mask_filter_value num_heads scale unidirectional"},
    {"Attention QAttention", "do_rotary past_present_share_buffer"},
    {"Attention", "qkv_hidden_sizes rotary_embedding_dim"},
    {"BatchScale ScaledSum", "scale_0 scale_1 scale_2"},
    {"DequantizeLinear QLinearConcat QuantizeLinear", "axis"},
    {"EmbedLayerNormalization", "epsilon mask_index_type"},
    {"FusedConv",
     "activation activation_params auto_pad dilations group kernel_shape pads strides"},
    {"FusedGemm FusedMatMul QGemm", "alpha transA transB"},
    {"FusedGemm", "activation activation_alpha activation_beta activation_gamma beta"},
    {"FusedMatMul", "transBatchA transBatchB"},
    {"GatherBlockQuantized", "bits block_size gather_axis quantize_axis"},
    {"GroupNorm", "activation channels_last epsilon groups"},
    {"GroupQueryAttention",
     "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads "
     "local_window_size num_heads q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved "
     "scale sliding_window_cache smooth_softmax softcap v_quant_type"},
    {"MatMulNBits", "K N accuracy_level bits block_size weight_prepacked"},
    {"MoE QMoE", "activation_alpha activation_beta activation_type k normalize_routing_weights "
                 "swiglu_fusion swiglu_limit swiglu_limit_after_activation use_sparse_mixer"},
    {"QMoE", "accuracy_level block_size expert_weight_bits fc1_expert_weight_bits "
             "fc2_expert_weight_bits fc3_expert_weight_bits quant_type weights_prepacked"},
    {"QLinearAveragePool",
     "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides"},
    {"QLinearGlobalAveragePool", "channels_last"},
    {"QLinearLeakyRelu QuickGelu", "alpha"},
    {"QLinearReduceMean", "axes keepdims"},
    {"QLinearSoftmax", "axis opset"},
    {"RotaryEmbedding", "interleaved is_packed_batching num_heads rotary_embedding_dim scale"},
    {"SimplifiedLayerNormalization", "axis epsilon stash_type"},
    {"SkipLayerNormalization SkipSimplifiedLayerNormalization", "epsilon"},
};

constexpr AttributeRow classicMlRows[] = {
    {"Binarizer", "threshold"},
    {"FeatureVectorizer", "inputdimensions"},
    {"Imputer",
     "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64"},
    {"LinearClassifier LinearRegressor", "coefficients intercepts post_transform"},
    {"LinearClassifier", "classlabels_ints classlabels_strings multi_class"},
    {"LinearRegressor", "targets"},
    {"Normalizer", "norm"},
    {"Scaler", "offset scale"},
    {"ZipMap", "classlabels_int64s classlabels_strings"},
};

constexpr AttributeRow atenRows[] = {
    {"ATen", "custom_attributes_json name operator overload_name"}};

bool isKnown(const NodeRecord &node, StringRef name) {
  static const auto table = [] {
    std::map<std::tuple<StringRef, StringRef, StringRef>, const AttributeRow *> known;
    auto add = [&](StringRef domain, ArrayRef<AttributeRow> rows) {
      for (const AttributeRow &row : rows)
        for (StringRef op : llvm::split(row.ops, ' '))
          for (StringRef attribute : llvm::split(row.attributes, ' '))
            known[{domain, op, attribute}] = &row;
    };
    add("", standardRows);
    add(microsoft, microsoftRows);
    add(classicMl, classicMlRows);
    add("org.pytorch.aten", atenRows);
    return known;
  }();
  // ONNX keeps names with two underscores for the notes of tools, which mean nothing to the op.
  if (name.starts_with("__"))
    return true;
  auto found = table.find({node.domain, node.op, name});
  return found != table.end() && node.opset >= found->second->first &&
         node.opset <= found->second->last;
}

} // namespace

std::string whyAttributesUnknown(const NodeRecord &node) {
  constexpr size_t maxListed = 8;
  constexpr size_t maxNameBytes = 64;
  std::set<std::string> unknown;
  for (const AttributeRecord &attribute : node.attributes)
    if (unknown.size() < maxListed && !isKnown(node, attribute.name))
      unknown.insert(quote(attribute.name.take_front(maxNameBytes)));
  if (unknown.empty())
    return "";
  return llvm::formatv("gradc does not know the attribute{0} {1} of this op at opset {2}; remove "
                       "what cannot change the result, or export the model for an older opset or "
                       "without fused ops",
                       unknown.size() > 1 ? "s" : "", llvm::join(unknown, ", "), node.opset);
}

} // namespace gradc::importer
