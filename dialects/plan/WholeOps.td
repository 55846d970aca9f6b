// Ops that are the whole work of a plan.kernel. Ops.td includes this file.

defvar wholeOperands = (ins Arg<Variadic<AnyMemRef>, "", [MemRead]>:$reads,
                            Arg<Variadic<AnyMemRef>, "", [MemWrite]>:$writes);

class Plan_WholeOp<string mnemonic, string head = "", string tail = "">
    : Plan_Op<mnemonic, [HasParent<"KernelOp">, AttrSizedOperandSegments]> {
  let assemblyFormat = head # " `(` $reads `)` `into` `(` $writes `)` " # tail # [{
    attr-dict `:` `(` type($reads) `)` `into` `(` type($writes) `)`
  }];
}

def Plan_ProductOp : Plan_WholeOp<"product"> {
  let summary = "A batch of matrix products by a library";
  let description = [{
    It reads A as [batches, m, k], B as [batches, k, n] and perhaps a bias of [n], and writes C as
    [batches, m, n], whose rows lie along memory. The products are added to what C holds where the
    one expression of `adds` is not 0, or with `accumulates` where that setting is on.
  }];
  let arguments = !con(wholeOperands, (ins OptionalAttr<Graph_Dims>:$adds, UnitAttr:$accumulates));
}

def Plan_ConvolutionOp : Plan_WholeOp<"convolution", "$form", "`pads` custom<Dims>($pads)"> {
  let summary = "A graph.conv by a library";
  let description = [{
    Its views are dense with the channels last, and have two or three spatial axes, each padded alike
    at both ends. A second thing that it writes is the library's workspace.
  }];
  let arguments = !con(wholeOperands, (ins Graph_ConvForm:$form, DenseI64ArrayAttr:$strides,
                                           DenseI64ArrayAttr:$dilations, Graph_Dims:$pads));
}

def Plan_AttentionPartOp : Plan_WholeOp<"attention_part", "$part"> {
  let summary = "One launch of attention";
  let description = [{
    The kernel's loops are those of the scores. Before this op, one pass computes the bias, allowed
    and fill of a score, and another its keep. Each yields them into locals.

    | part | reads | writes |
    | --- | --- | --- |
    | `blocks` | | blocks |
    | `forward` | query, key, value | result, statistics |
    | `queries` | those three, the result's gradient, statistics, result | the query's gradient, row terms, perhaps the bias's gradient |
    | `keys` | those three, the result's gradient, row terms | the gradients of key and value |

    Where there is a mask, the last three also read its blocks. The row terms are [B, H, S, 4], and
    mean something to the generator alone.
  }];
  let arguments = !con(wholeOperands, (ins Plan_AttentionPart:$part), attentionAttributes);
}

def Plan_AddSegmentsOp : Plan_WholeOp<"add_segments"> {
  let summary = "A segment_sum. It also writes a row for each `segmentChunk` rows that it reads";
  let arguments = wholeOperands;
}
