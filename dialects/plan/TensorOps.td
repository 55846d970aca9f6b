// Ops on tensors that a device takes whole. Plan passes make them from graph ops after autodiff,
// and fusion turns each into a kernel of its own. Ops.td includes this file.

class Plan_TensorOp<string mnemonic, string format = "operands"> : Plan_Op<mnemonic, [Pure]> {
  let assemblyFormat = format # " attr-dict `:` functional-type(operands, results)";
}

def Plan_MultiplyOp
    : Plan_TensorOp<"multiply", "$lhs $lhs_loops `,` $rhs $rhs_loops (`plus` $bias^)?"> {
  let summary = "A graph.contract as a library does it";
  let description = [{
    Operands of 16 bits may have a float32 result. The `bias` has the result's type, and runs along
    its last axis.
  }];
  let arguments = (ins AnyRankedTensor:$lhs, AnyRankedTensor:$rhs, Optional<AnyRankedTensor>:$bias,
                       DenseI64ArrayAttr:$lhs_loops, DenseI64ArrayAttr:$rhs_loops);
  let results = (outs AnyRankedTensor:$result);
}

def Plan_DequantizeOp : Plan_TensorOp<"dequantize"> {
  let summary = "A quantised matrix that is never stored: one product reads it, through views";
  let description = [{ The codes are bytes, and the scales and zeros float32. }];
  let arguments = (ins AnyRankedTensor:$codes, AnyRankedTensor:$scales,
                       Optional<AnyRankedTensor>:$zeros, Plan_Quantization:$quantization);
  let results = (outs AnyRankedTensor:$result);
}

def Plan_MaskBlocksOp : Plan_TensorOp<"mask_blocks"> {
  let summary = "What attention's mask does to each square of 64 queries and 64 keys";
  let description = [{
    The operands are those of graph.attention, or one sample, head or query of them where they do
    not vary. The result holds a gradc::plan::BlockState in an i8.
  }];
  let arguments = (ins AnyRankedTensor:$bias, AnyRankedTensor:$allowed, AnyRankedTensor:$fill);
  let results = (outs AnyRankedTensor:$result);
}

defvar attendOperands = (ins AnyRankedTensor:$query, AnyRankedTensor:$key, AnyRankedTensor:$value,
                             AnyRankedTensor:$bias, AnyRankedTensor:$allowed, AnyRankedTensor:$fill,
                             AnyRankedTensor:$keep, AnyRankedTensor:$blocks);
defvar attentionAttributes = (ins F64Attr:$scale, UnitAttr:$guarded);

def Plan_AttendOp : Plan_TensorOp<"attend"> {
  let summary = "A graph.attention whose scores are never in memory";
  let description = [{
    The query, key, value and result are all float32 or all bfloat16, and their widths are multiples
    of 16. The bias, fill and keep are float32. `blocks` is the mask_blocks of the mask. The float32
    `statistics` are [B, H, S, 2]: each row's largest score, and one over its sum of exponentials.
  }];
  let arguments = !con(attendOperands, attentionAttributes);
  let results = (outs AnyRankedTensor:$result, AnyRankedTensor:$statistics);
}

def Plan_AttendGradOp : Plan_TensorOp<"attend_grad"> {
  let summary = "The gradients of attend, from its operands and results";
  let arguments = !con(attendOperands, (ins AnyRankedTensor:$attended, AnyRankedTensor:$statistics,
                                            AnyRankedTensor:$result_gradient), attentionAttributes);
  let results = (outs AnyRankedTensor:$query_gradient, AnyRankedTensor:$key_gradient,
                      AnyRankedTensor:$value_gradient, AnyRankedTensor:$bias_gradient);
}

def Plan_SegmentSumOp : Plan_TensorOp<"segment_sum"> {
  let summary = "Row segments[i] of the result is the sum of the rows order[i] of the values";
  let description = [{
    The i64 `segments` start at 0 and rise by 0 or 1. The result has at most as many rows as the
    values, and zeros after the last segment.
  }];
  let arguments = (ins AnyRankedTensor:$values, AnyRankedTensor:$order, AnyRankedTensor:$segments);
  let results = (outs AnyRankedTensor:$result);
}

def Plan_PlaceOp : Plan_TensorOp<"place"> {
  let summary = "A vector that is -1 except for `values` at `places`, which differ or are negative";
  let arguments = (ins AnyRankedTensor:$values, AnyRankedTensor:$places);
  let results = (outs AnyRankedTensor:$result);
}
