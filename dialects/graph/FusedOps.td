// Composites that passes put together from what exporters write. Ops.td includes this file.

def Graph_ScaledSumOp : Graph_ValueOp<"scaled_sum", "$inputs `by` $scales"> {
  let summary = "The sum of float tensors of one shape, each times its scale";
  let arguments = (ins Variadic<AnyRankedTensor>:$inputs, DenseF64ArrayAttr:$scales);
}

class Graph_FusedOp<string mnemonic, string format = "operands"> : Graph_Op<mnemonic, [Pure]> {
  let assemblyFormat = format # " attr-dict `:` functional-type(operands, results)";
}

def Graph_BatchScaleOp : Graph_FusedOp<"batch_scale", "$input `by` $scales"> {
  let summary = "One float tensor times each of the scales. It and scaled_sum are adjoints";
  let arguments = (ins AnyRankedTensor:$input, DenseF64ArrayAttr:$scales);
  let results = (outs Variadic<AnyRankedTensor>:$results);
}

defvar attentionOperands = (ins AnyRankedTensor:$query, AnyRankedTensor:$key,
                                AnyRankedTensor:$value, AnyRankedTensor:$bias,
                                AnyRankedTensor:$allowed, AnyRankedTensor:$fill,
                                AnyRankedTensor:$keep);
defvar attentionAttributes = (ins Variadic<AnyRankedTensor>:$packing, F64Attr:$scale, UnitAttr:$guarded);

// Where `keep` is 0 the weight is 0, even for a NaN, so it can also stand for a later select.
def Graph_AttentionOp : Graph_ValueOp<"attention", "operands"> {
  let summary = "Scaled dot-product attention";
  let description = [{
        result = (softmax(select(allowed, scale * query · key + bias, fill)) * keep) · value

    The query is [B, H, S, D], the key [B, G, T, D], the value [B, G, T, E] and the result
    [B, H, S, E]. Query head h uses key head h / (H / G). The other operands are [B, H, S, T], and
    splats where unused. `keep` is dropout's multiplier, and neither it nor `fill` has a gradient.
    With `guarded`, a row whose softmax is NaN becomes zeros, and so do its gradients.

    With `packing`, the query, key, value and result have only some positions of each sample, one sample
    after another, so that the query is [1, H, N, D]. It has two i64 tensors for the queries, and then
    two for the keys: the rising places b * S + s of the N rows, and the [B, S] row of each place, or
    -1. A key that is left out must have no weight for any query that is there.
  }];
  let arguments = !con(attentionOperands, attentionAttributes);
}

def Graph_AttentionGradOp : Graph_FusedOp<"attention_grad"> {
  let summary = "The gradients of attention, for which it computes the scores again";
  let arguments = !con(attentionOperands, (ins AnyRankedTensor:$result_gradient),
                       attentionAttributes);
  let results = (outs AnyRankedTensor:$query_gradient, AnyRankedTensor:$key_gradient,
                      AnyRankedTensor:$value_gradient, AnyRankedTensor:$bias_gradient);
}

defvar outputLossOperands = (ins AnyRankedTensor:$input, AnyRankedTensor:$weight,
                                 AnyRankedTensor:$bias, AnyRankedTensor:$labels);

def Graph_LinearCrossEntropyOp : Graph_ValueOp<"linear_cross_entropy", "operands"> {
  let summary = "The cross_entropy of input · weightᵀ + bias";
  let description = [{
    The input is [N, D], the weight [V, D] and the bias [V]. The i64 labels and the result are [N].
  }];
  let arguments = outputLossOperands;
}

def Graph_LinearCrossEntropyGradOp : Graph_FusedOp<"linear_cross_entropy_grad"> {
  let summary = "The gradients of linear_cross_entropy, for which it computes the logits again";
  let arguments = !con(outputLossOperands, (ins AnyRankedTensor:$loss_gradient));
  let results = (outs AnyRankedTensor:$input_gradient, AnyRankedTensor:$weight_gradient,
                      AnyRankedTensor:$bias_gradient);
}

def Graph_RowOrNone : SignlessIntegerAttrBase<I64, "a row, or -1 for none"> {
  let returnType = "int64_t";
  let convertFromStorage = "$_self.getInt()";
}

defvar embeddingAttributes = (ins Graph_RowOrNone:$padding_index, UnitAttr:$scale_by_frequency,
                                  UnitAttr:$sparse);

def Graph_EmbeddingOp : Graph_ValueOp<"embedding", "$table `[` $indices `]`"> {
  let summary = "The rows of a [V, D] table at [N] i64 indices, which are from 0 to below V";
  let description = [{
    The attributes concern only training. The row at `padding_index` gets no gradient, and with
    `scale_by_frequency` each row's is divided by how often it is among the indices. With `sparse`,
    the optimizer may leave alone the rows that were not looked up.
  }];
  let arguments = !con((ins AnyRankedTensor:$table, AnyRankedTensor:$indices), embeddingAttributes);
}

def Graph_EmbeddingGradOp : Graph_ValueOp<"embedding_grad", "$result_gradient `at` $indices"> {
  let summary = "The gradient of an embedding's whole table";
  let arguments = !con((ins AnyRankedTensor:$result_gradient, AnyRankedTensor:$indices),
                       embeddingAttributes);
}
