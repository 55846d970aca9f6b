#ifndef GRADC_GRAPH_OPS
#define GRADC_GRAPH_OPS

include "dialects/graph/Dialect.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

// Every op is verified by its rule in ShapeRules.cpp.
class Graph_Op<string mnemonic, list<Trait> traits = []>
    : Op<Graph_Dialect, mnemonic, !listconcat(traits, [NativeOpTrait<"ShapeRule", []>])>;

// An op whose one result depends on nothing but its operands and attributes.
class Graph_ValueOp<string mnemonic, string format, list<Trait> traits = []>
    : Graph_Op<mnemonic, !listconcat([Pure], traits)> {
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = format # " attr-dict `:` functional-type(operands, results)";
}

class Graph_SourceOp<string mnemonic, string format, list<Trait> traits = []>
    : Graph_ValueOp<mnemonic, "", traits> {
  let assemblyFormat = format # " attr-dict `:` type($result)";
}

class Graph_SameTypeOp<string mnemonic, string format, list<string> operands>
    : Graph_SourceOp<mnemonic, format, [AllTypesMatch<!listconcat(["result"], operands)>]>;

//===----------------------------------------------------------------------===//
// Programs
//===----------------------------------------------------------------------===//

def Graph_DeclareOp : Graph_Op<"declare", [HasParent<"::mlir::ModuleOp">]> {
  let summary = "An input, output or parameter of the program, or the features of a frozen prefix";
  let description = [{
    Declarations of one slot are numbered in order. A `differentiable` parameter is trainable. The
    other flags are those of gradc_abi_tensor. `reason` says why a parameter trains or not, and an
    input with an `index_limit` is valid from 0 to just below it. A table with `max_rows` keeps its
    gradient as touched rows.
  }];
  let arguments = (ins Graph_Slot:$slot, StrAttr:$name, TypeAttrOf<AnyRankedTensor>:$type,
                       UnitAttr:$differentiable, UnitAttr:$loss_only, UnitAttr:$statistic,
                       UnitAttr:$generated, UnitAttr:$no_decay, OptionalAttr<StrAttr>:$reason,
                       OptionalAttr<I64Attr>:$index_limit,
                       OptionalAttr<DenseI64ArrayAttr>:$storage_order,
                       OptionalAttr<I64Attr>:$max_rows);
  let builders = [OpBuilder<(ins "Slot":$slot, "::llvm::StringRef":$name, "::mlir::Type":$type), [{
    build($_builder, $_state, slot, name, ::mlir::cast<::mlir::RankedTensorType>(type), false, false,
          false, false, false, {}, {}, {}, {});
  }]>];
  let extraClassDeclaration = [{
    /// Whether it has no gradient, and no call changes it.
    bool isFrozen() { return !getDifferentiable() && !getStatistic(); }
  }];
  let assemblyFormat = "$slot $name attr-dict `:` $type";
}

def Graph_RequireOp : Graph_Op<"require", [HasParent<"::mlir::ModuleOp">]> {
  let summary = "Refuses every call whose dimensions make the one expression negative";
  let arguments = (ins Graph_Dims:$non_negative, StrAttr:$message);
  let assemblyFormat = "custom<Dims>($non_negative) $message attr-dict";
}

def Graph_EntryOp : Graph_Op<"entry", [HasParent<"::mlir::ModuleOp">, IsolatedFromAbove, Symbol,
                                       SingleBlock, NoTerminator, NoRegionArguments]> {
  let summary = "An entry point, which reads and writes the slots of a call";
  let arguments = (ins SymbolNameAttr:$sym_name);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$sym_name attr-dict-with-keyword $region";
}

def Graph_ReadOp : Graph_SourceOp<"read", "$slot $name"> {
  let summary = "What a slot held when the call began, whatever the entry writes to it";
  let arguments = (ins Graph_Slot:$slot, StrAttr:$name);
}

def Graph_WriteOp : Graph_Op<"write", [HasParent<"EntryOp">, MemoryEffects<[MemWrite]>]> {
  let summary = "What a slot holds when this partition ends; at most one for each slot and name";
  let arguments = (ins Graph_Slot:$slot, StrAttr:$name, AnyRankedTensor:$value);
  let assemblyFormat = "$slot $name `=` $value attr-dict `:` type($value)";
}

def Graph_WriteRowsOp : Graph_Op<"write_rows", [HasParent<"EntryOp">, MemoryEffects<[MemWrite]>]> {
  let summary = "Like write, for some rows of a matrix. The i64 `rows` are distinct, or -1 for none";
  let description = [{
    The value may read a table that is written this way only at the same rows, and one that an earlier
    op writes only through the value written there.
  }];
  let arguments = (ins Graph_Slot:$slot, StrAttr:$name, TypeAttrOf<AnyRankedTensor>:$table,
                       AnyRankedTensor:$rows, AnyRankedTensor:$value);
  let assemblyFormat = "$slot $name `:` $table `[` $rows `]` `=` $value attr-dict `:` type(operands)";
}

def Graph_CheckOp : Graph_Op<"check", [MemoryEffects<[MemWrite]>]> {
  let summary = "Fails the call, before any update, unless a scalar bool is true";
  let description = [{ The scalar i64 `witness` is shown in place of the last `{}` in `message`. }];
  let arguments = (ins AnyRankedTensor:$condition, AnyRankedTensor:$witness, StrAttr:$message);
  let assemblyFormat = "$condition `,` $witness `,` $message attr-dict `:` type(operands)";
}

def Graph_BindOp : Graph_Op<"bind", [MemoryEffects<[MemWrite]>]> {
  let summary = "Gives a computed dimension the value of a scalar i64, clamped to its range";
  let description = [{
    The dimension then serves like any other, in the rest of this block and across cuts. No op may
    name it before, and no value whose type has it may leave the region.
  }];
  let arguments = (ins Graph_Dims:$dimension, AnyRankedTensor:$value);
  let assemblyFormat = "custom<Dims>($dimension) `=` $value attr-dict `:` type($value)";
  let extraClassDeclaration = [{ const DimAtom &symbol() { return *getDimension()[0].asSymbol(); } }];
}

def Graph_CutOp : Graph_Op<"cut", [HasParent<"EntryOp">, MemoryEffects<[MemWrite]>]> {
  let summary = "Ends a partition: the caller regains control here";
  let description = [{
    Values cross it freely, and the compiler saves what it has to. A plain cut is the yield point
    between forward and backward. One with a `name` follows the `value` of that name. Across one that
    is `for_host`, the inputs stay where they are.
  }];
  let arguments = (ins Optional<AnyRankedTensor>:$value, OptionalAttr<StrAttr>:$name,
                       UnitAttr:$for_host);
  let builders = [OpBuilder<(ins), [{ build($_builder, $_state, ::mlir::Value(), ::mlir::StringAttr()); }]>];
  let assemblyFormat = "($name^)? (`at` $value^ `:` type($value))? attr-dict";
  let extraClassDeclaration = [{ bool isYieldPoint() { return !getName() && !getForHost(); } }];
}

def Graph_HostOp : Graph_Op<"host", [Pure]> {
  let summary = "A node that the application computes, or its gradient";
  let arguments = !con((ins Variadic<AnyRankedTensor>:$inputs), hostCallAttributes);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let assemblyFormat = "$op_type `(` $inputs `)` attr-dict `:` functional-type(operands, results)";
}

//===----------------------------------------------------------------------===//
// Sources
//===----------------------------------------------------------------------===//

def Graph_ConstantOp : Graph_ValueOp<"constant", "", [AllTypesMatch<["value", "result"]>]> {
  let summary = "A small literal. Anything large is a parameter";
  let arguments = (ins ElementsAttr:$value);
  let assemblyFormat = "attr-dict $value";
}

def Graph_DimOp : Graph_SourceOp<"dim", "custom<Dims>($value)"> {
  let summary = "One expression over named dimensions, as a scalar i64";
  let arguments = (ins Graph_Dims:$value);
}

def Graph_IotaOp : Graph_SourceOp<"iota", "$axis"> {
  let summary = "Each element's i64 index along an axis";
  let arguments = (ins I64Attr:$axis);
}

//===----------------------------------------------------------------------===//
// Elementwise
//===----------------------------------------------------------------------===//

def Graph_UnaryOp : Graph_SameTypeOp<"unary", "$kind $input", ["input"]> {
  let summary = "A function of each element";
  let description = [{
    `not` takes integers and bools; `neg`, `abs` and `sign` take numbers; the rest take floats.
    `round` breaks ties to even.
  }];
  let arguments = (ins Graph_UnaryKind:$kind, AnyRankedTensor:$input);
}

def Graph_BinaryOp : Graph_SameTypeOp<"binary", "$kind $lhs `,` $rhs", ["lhs", "rhs"]> {
  let summary = "A function of each pair of elements";
  let description = [{
    Integers wrap. Their `div` truncates and gives 0 for a divisor of 0, as does `rem`, which has
    the dividend's sign. `min` and `max` keep NaN. `pow` takes floats. A shift by the width or more,
    or by a negative count, shifts everything out. Bools take `and`, `or`, `xor`, `min` and `max`.
  }];
  let arguments = (ins Graph_BinaryKind:$kind, AnyRankedTensor:$lhs, AnyRankedTensor:$rhs);
}

def Graph_CompareOp : Graph_ValueOp<"compare", "$kind $lhs `,` $rhs"> {
  let summary = "Compares each pair of elements. Only `ne` holds for NaN";
  let arguments = (ins Graph_Comparison:$kind, AnyRankedTensor:$lhs, AnyRankedTensor:$rhs);
}

def Graph_SelectOp : Graph_ValueOp<"select", "operands"> {
  let summary = "Chooses each element by a bool";
  let arguments = (ins AnyRankedTensor:$condition, AnyRankedTensor:$on_true,
                       AnyRankedTensor:$on_false);
}

def Graph_ConvertOp : Graph_ValueOp<"convert", "$input"> {
  let summary = "Changes the element type";
  let description = [{
    To a float it rounds to nearest even, and to a bool it compares with zero. A float becomes an
    integer by truncating and saturating to 64 bits, NaN giving 0; integers narrow by wrapping.
  }];
  let arguments = (ins AnyRankedTensor:$input);
  let hasFolder = 1;
}

def Graph_RandomOp : Graph_ValueOp<"random", "$key `,` $counter"> {
  let summary = "A uniform f32 in [0, 1) that depends only on an i64 key and counter";
  let description = [{
    It is the top 24 bits of the SplitMix64 output for the state `key + counter * 0x9E3779B97F4A7C15`
    (before any increment), divided by 2^24.
  }];
  let arguments = (ins AnyRankedTensor:$key, AnyRankedTensor:$counter);
}

def Graph_FeatureOp : Graph_SameTypeOp<"feature", "$input", ["input"]> {
  let summary = "The identity, where a frozen prefix ends";
  let description = [{
    With `by_sample`, which of a sample's rows reach the loss does not depend on the other samples, so
    the prefix may leave out the rest.
  }];
  let arguments = (ins AnyRankedTensor:$input, UnitAttr:$by_sample);
}

def Graph_StopGradientOp : Graph_SameTypeOp<"stop_gradient", "$input", ["input"]> {
  let summary = "The identity, with no gradient";
  let arguments = (ins AnyRankedTensor:$input);
}

//===----------------------------------------------------------------------===//
// Rearrangement
//===----------------------------------------------------------------------===//

def Graph_BroadcastOp : Graph_ValueOp<"broadcast", "$input $axes"> {
  let summary = "Adds axes. `axes` lists, in rising order, where the input's own axes go";
  let arguments = (ins AnyRankedTensor:$input, DenseI64ArrayAttr:$axes);
  let hasFolder = 1;
}

def Graph_ReshapeOp : Graph_ValueOp<"reshape", "$input"> {
  let summary = "The same elements in row-major order under another shape";
  let arguments = (ins AnyRankedTensor:$input);
  let hasFolder = 1;
}

def Graph_TransposeOp : Graph_ValueOp<"transpose", "$input $permutation"> {
  let summary = "Result axis i is input axis permutation[i]";
  let arguments = (ins AnyRankedTensor:$input, DenseI64ArrayAttr:$permutation);
  let hasFolder = 1;
}

def Graph_SliceOp : Graph_ValueOp<"slice", "$input `at` custom<Dims>($starts) `step` $steps"> {
  let summary = "result[i] = input[starts + i * steps], always in bounds. Steps may be negative";
  let arguments = (ins AnyRankedTensor:$input, Graph_Dims:$starts, DenseI64ArrayAttr:$steps);
  let hasFolder = 1;
}

def Graph_PadOp
    : Graph_ValueOp<"pad", "$input `,` $fill `at` custom<Dims>($starts) `step` $steps"> {
  let summary = "result[starts + i * steps] = input[i], always in bounds, and a scalar elsewhere";
  let arguments = (ins AnyRankedTensor:$input, AnyRankedTensor:$fill, Graph_Dims:$starts,
                       DenseI64ArrayAttr:$steps);
  let hasFolder = 1;
}

def Graph_ConcatOp : Graph_ValueOp<"concat", "$inputs `axis` $axis"> {
  let summary = "Joins tensors along an axis";
  let arguments = (ins Variadic<AnyRankedTensor>:$inputs, I64Attr:$axis);
  let hasFolder = 1;
}

def Graph_WindowsOp
    : Graph_ValueOp<"windows", "$input `strides` $strides `dilations` $dilations"> {
  let summary = "Sliding windows over the trailing axes";
  let description = [{
    result[..., positions, taps] = input[..., positions * strides + taps * dilations], always in
    bounds. The result has one more axis for each stride.
  }];
  let arguments = (ins AnyRankedTensor:$input, DenseI64ArrayAttr:$strides,
                       DenseI64ArrayAttr:$dilations);
}

def Graph_OverlapAddOp
    : Graph_ValueOp<"overlap_add", "$input `strides` $strides `dilations` $dilations"> {
  let summary = "The adjoint of windows: adds each window into zeros, where it came from";
  let arguments = (ins AnyRankedTensor:$input, DenseI64ArrayAttr:$strides,
                       DenseI64ArrayAttr:$dilations);
}

def Graph_GatherOp : Graph_ValueOp<"gather", "$input `[` $indices `]` $axes"> {
  let summary = "Reads elements at computed places";
  let description = [{
    `axes` says how each axis of the input is indexed: by that axis of the result, which has the
    same extent, or for -1 by the next of `indices`. Those are i64 and have the result's shape. An
    index is clamped to its axis, so a check has to refuse a wrong one.
  }];
  let arguments = (ins AnyRankedTensor:$input, Variadic<AnyRankedTensor>:$indices,
                       DenseI64ArrayAttr:$axes);
}

def Graph_MoveRowsOp : Graph_ValueOp<"move_rows", "$input `from` $sources `to` $targets"> {
  let summary = "Row i of the result is row sources[i] of the input, or zeros for -1";
  let description = [{
    No row is taken twice, and `targets` says where each goes, or -1. The gradient is therefore the
    same op with the two swapped. It is decomposed like a composite.
  }];
  let arguments = (ins AnyRankedTensor:$input, AnyRankedTensor:$sources, AnyRankedTensor:$targets);
}

def Graph_ScatterOp
    : Graph_ValueOp<"scatter", "$kind $updates `into` $input `[` $indices `]` $axes"> {
  let summary = "Combines updates into a copy of the input, at the places that gather would read";
  let description = [{ Where several updates replace one element, the last in row-major order stays. }];
  let arguments = (ins Graph_Combiner:$kind, AnyRankedTensor:$input, AnyRankedTensor:$updates,
                       Variadic<AnyRankedTensor>:$indices, DenseI64ArrayAttr:$axes);
}

//===----------------------------------------------------------------------===//
// Reductions
//===----------------------------------------------------------------------===//

def Graph_ReduceOp : Graph_ValueOp<"reduce", "$kind $input $axes"> {
  let summary = "Combines and drops axes, listed in rising order. Empty ones give the identity";
  let arguments = (ins Graph_Combiner:$kind, AnyRankedTensor:$input, DenseI64ArrayAttr:$axes);
  let hasFolder = 1;
}

def Graph_ScanOp : Graph_SameTypeOp<"scan", "$kind $input `axis` $axis", ["input"]> {
  let summary = "The inclusive running sum or product along an axis";
  let arguments = (ins Graph_Combiner:$kind, AnyRankedTensor:$input, I64Attr:$axis);
}

def Graph_SortOp : Graph_ValueOp<"sort", "$input `axis` $axis"> {
  let summary = "The i64 indices that sort an axis, stably. NaN is the largest value";
  let arguments = (ins AnyRankedTensor:$input, I64Attr:$axis, UnitAttr:$descending);
}

def Graph_ContractOp : Graph_ValueOp<"contract", "$lhs $lhs_loops `,` $rhs $rhs_loops"> {
  let summary = "A sum of products, as in einsum";
  let description = [{
    Each operand names the loop that runs along each of its axes, and no loop twice. Loop i below
    the result's rank is its axis i, and is in one operand or both. The other loops follow without
    a gap, are in both, and are summed. A matrix product is `%a [0, 2], %b [2, 1]`.
  }];
  let arguments = (ins AnyRankedTensor:$lhs, AnyRankedTensor:$rhs, DenseI64ArrayAttr:$lhs_loops,
                       DenseI64ArrayAttr:$rhs_loops);
}

def Graph_ConvOp : Graph_ValueOp<"conv", [{
  $form $lhs `,` $rhs `strides` $strides `dilations` $dilations `pads` custom<Dims>($pads)
  `groups` $groups
}]> {
  let summary = "A convolution, or its transpose with respect to the input or the filter";
  let description = [{
    Three tensors in ONNX's layouts are related by the products

        output[n, o, p] * input[n, c, p * strides + k * dilations - pads] * filter[o, c', k]

    where c is channel c' of o's group and the input is zero out of bounds. `form` names the one
    that is computed, by summing over the other two: `output` takes the input and the filter,
    `input` takes the output and the filter, and `filter` takes the input and the output. The
    spatial extents are free, so they imply the padding at the far end. Pads may be negative.
  }];
  let arguments = (ins Graph_ConvForm:$form, AnyRankedTensor:$lhs, AnyRankedTensor:$rhs,
                       DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$dilations, Graph_Dims:$pads,
                       I64Attr:$groups);
}

def Graph_WindowReduceOp : Graph_ValueOp<"window_reduce", [{
  $kind $input `window` $window `strides` $strides `dilations` $dilations `pads` custom<Dims>($pads)
}]> {
  let summary = "The sum or maximum of each sliding window over the trailing axes";
  let description = [{
    Windows lie as a convolution's do, and places out of bounds take no part. The gradient of a
    maximum goes to the first element that has it.
  }];
  let arguments = (ins Graph_Combiner:$kind, AnyRankedTensor:$input, DenseI64ArrayAttr:$window,
                       DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$dilations, Graph_Dims:$pads);
}

//===----------------------------------------------------------------------===//
// Control flow. Regions use outer values freely.
//===----------------------------------------------------------------------===//

def Graph_YieldOp
    : Graph_Op<"yield", [Pure, Terminator, ParentOneOf<["IfOp", "LoopOp", "TilesOp"]>]> {
  let summary = "The results of a branch or an iteration";
  let arguments = (ins Variadic<AnyRankedTensor>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

def Graph_IfOp : Graph_Op<"if", [RecursiveMemoryEffects, NoRegionArguments]> {
  let summary = "Runs one of two regions, by a scalar bool";
  let arguments = (ins AnyRankedTensor:$condition);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let regions = (region SizedRegion<1>:$then_region, SizedRegion<1>:$else_region);
  let assemblyFormat = [{
    $condition attr-dict `:` functional-type(operands, results) $then_region `else` $else_region
  }];
}

def Graph_LoopOp : Graph_Op<"loop", [RecursiveMemoryEffects, AttrSizedOperandSegments]> {
  let summary = "Runs its body once for each index along axis 0 of the scanned operands";
  let description = [{
    The body takes the carried values and one slice of each scanned operand. It yields the next
    carried values and then any number of slices. The results are the last carried values and those
    slices, stacked on a new axis 0. With `reverse` the indices run backwards, for both.
  }];
  let arguments = (ins Graph_Dims:$trip_count, Variadic<AnyRankedTensor>:$carried,
                       Variadic<AnyRankedTensor>:$scanned, UnitAttr:$reverse);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    custom<Dims>($trip_count) `carry` `(` $carried `)` `scan` `(` $scanned `)` attr-dict `:`
    `(` type($carried) `)` `,` functional-type($scanned, results) $region
  }];
}

def Graph_TilesOp : Graph_Op<"tiles", [RecursiveMemoryEffects, NoRegionArguments]> {
  let summary = "Builds its results piece by piece, so that only one piece's temporaries exist at a time";
  let description = [{
    The body runs for each combination of `indices`, which are named dimensions of its own that run
    from 0 to below their `counts`. It yields one piece of each result, which lands at that result's
    entry of `starts`. The pieces of a result tile it, unless it is `summed`: then they add up, with
    zeros where one is smaller than the whole. With `parallel`, workers share the pieces. The
    starts and extents of a piece may depend on dimensions that the body binds.
  }];
  let arguments = (ins Graph_Dims:$indices, Graph_Dims:$counts,
                       TypedArrayAttrBase<Graph_Dims, "starts">:$starts,
                       DenseBoolArrayAttr:$summed, UnitAttr:$parallel);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    custom<Dims>($indices) `below` custom<Dims>($counts) attr-dict `:` type($results) $region
  }];
}

//===----------------------------------------------------------------------===//
// Composites: whole until after autodiff, because their own rule saves memory or accuracy.
//===----------------------------------------------------------------------===//

def Graph_ActivationOp : Graph_SameTypeOp<"activation", "$kind $input", ["input"]> {
  let summary = "An activation function of floats";
  let arguments = (ins Graph_Activation:$kind, AnyRankedTensor:$input);
}

def Graph_SoftmaxOp : Graph_SameTypeOp<"softmax", "$input `axis` $axis", ["input"]> {
  let summary = "The softmax along an axis, or its logarithm";
  let arguments = (ins AnyRankedTensor:$input, I64Attr:$axis, UnitAttr:$log);
}

def Graph_CrossEntropyOp : Graph_ValueOp<"cross_entropy", "$logits `,` $labels `axis` $axis"> {
  let summary = "Minus the log-softmax at each i64 label, or 0 for a label that is out of range";
  let arguments = (ins AnyRankedTensor:$logits, AnyRankedTensor:$labels, I64Attr:$axis);
}

def Graph_NormalizeOp : Graph_Op<"normalize", [Pure]> {
  let summary = "The core of layer, RMS, batch, instance and group norm";
  let description = [{
    normalized = (input - mean) / sqrt(variance + epsilon) over `axes`, listed in rising order,
    which the two statistics lack. The variance is biased. Unless `centered`, the mean is zero.
  }];
  let arguments = (ins AnyRankedTensor:$input, DenseI64ArrayAttr:$axes, F64Attr:$epsilon,
                       UnitAttr:$centered);
  let results = (outs AnyRankedTensor:$normalized, AnyRankedTensor:$mean,
                      AnyRankedTensor:$variance);
  let assemblyFormat = "$input $axes attr-dict `:` functional-type(operands, results)";
}

include "dialects/graph/FusedOps.td"

#endif
