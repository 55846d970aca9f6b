#ifndef GRADC_PLAN_OPS
#define GRADC_PLAN_OPS

include "dialects/graph/Dialect.td"
include "dialects/plan/Enums.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Plan_Dialect : Dialect {
  let name = "plan";
  let cppNamespace = "::gradc::plan";
  let summary = "Kernels, and the order in which they run over which memory";
  let dependentDialects = ["::gradc::graph::GraphDialect"];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

def Plan_Buffer : TypeDef<Plan_Dialect, "Buffer"> {
  let mnemonic = "buffer";
  let summary = "The address of untyped memory";
}

def Plan_View : AttrDef<Plan_Dialect, "View", [MemRefLayoutAttrInterface]> {
  let mnemonic = "view";
  let summary = "The extents and strides of a memref, as expressions over named dimensions";
  let parameters = (ins "::gradc::graph::DimsAttr":$extentList, "::gradc::graph::DimsAttr":$strideList);
  let hasCustomAssemblyFormat = 1;
  let extraClassDeclaration = [{
    static ViewAttr of(::mlir::MLIRContext *context, graph::ShapeRef extents, graph::ShapeRef strides);
    graph::ShapeRef getExtents() const { return getExtentList().getDims(); }
    graph::ShapeRef getStrides() const { return getStrideList().getDims(); }
    ::mlir::AffineMap getAffineMap() const;
  }];
}

def Plan_Quantization : AttrDef<Plan_Dialect, "Quantization"> {
  let mnemonic = "quantization";
  let summary = "How a matrix of floats follows from codes: (code - zero) * scale";
  let description = [{
    The codes are row-major, and those that share a byte start at its lowest bits. Each block of
    `block_rows` by `block_columns` has one scale in a row-major matrix. Its zero is in another, or
    else is `zero`.
  }];
  let parameters = (ins "int64_t":$bits, "bool":$is_signed, "int64_t":$zero, "int64_t":$columns,
                        "int64_t":$block_rows, "int64_t":$block_columns);
  let assemblyFormat = "`<` struct(params) `>`";
  let extraClassDeclaration = [{
    int64_t perByte() const { return 8 / getBits(); }
    int64_t blocksInRow() const { return (getColumns() + getBlockColumns() - 1) / getBlockColumns(); }
  }];
}

class Plan_Op<string mnemonic, list<Trait> traits = []> : Op<Plan_Dialect, mnemonic, traits>;

//===----------------------------------------------------------------------===//
// Kernels
//===----------------------------------------------------------------------===//

def Plan_KernelOp : Plan_Op<"kernel", [HasParent<"::mlir::ModuleOp">, IsolatedFromAbove, Symbol,
                                       SingleBlock, NoTerminator]> {
  let summary = "One loop nest over strided views";
  let description = [{
    The body is a sequence of linalg.generic ops, called passes. Each runs over the `parallel`
    loops, or over those and the `reduced` ones, so each parallel point can go through all of them
    on its own.

    With `chunks`, the first reduced loop is cut into that many parts, whatever the thread count.
    The last argument then has room for each part's results, at eight bytes for each. A sort has one
    count for each digit as a part's results, and after them room for one more copy of its indices.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, Plan_KernelKind:$kind, Graph_Dims:$parallel,
                       Graph_Dims:$reduced, OptionalAttr<I64Attr>:$chunks);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $sym_name $kind `parallel` custom<Dims>($parallel) `reduced` custom<Dims>($reduced)
    attr-dict-with-keyword $region
  }];
  let hasVerifier = 1;
}

def Plan_LocalOp : Plan_Op<"local", [HasParent<"KernelOp">, MemoryEffects<[MemAlloc]>]> {
  let summary = "One value for each parallel point, which stays in a register between passes";
  let arguments = (ins OptionalAttr<TypedAttrInterface>:$initial);
  let results = (outs AnyMemRef:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def Plan_DequantizedOp : Plan_Op<"dequantized", [Pure, HasParent<"KernelOp">]> {
  let summary = "A view of a quantised matrix from its element `start` on, which only a tile can read";
  let arguments = (ins AnyMemRef:$codes, AnyMemRef:$scales, Optional<AnyMemRef>:$zeros,
                       Plan_Quantization:$quantization, Graph_Dims:$start);
  let results = (outs AnyMemRef:$result);
  let assemblyFormat = [{
    operands `from` custom<Dims>($start) attr-dict `:` functional-type(operands, results)
  }];
}

def Plan_DimOp : Plan_Op<"dim", [Pure]> {
  let summary = "The value of one expression over named dimensions";
  let arguments = (ins Graph_Dims:$value);
  let results = (outs I64:$result);
  let assemblyFormat = "custom<Dims>($value) attr-dict";
}

def Plan_StoreIfOp : Plan_Op<"store_if"> {
  let summary = "Stores to a table of one axis where a bool is true";
  let arguments = (ins I1:$condition, AnyType:$value, Arg<AnyMemRef, "", [MemWrite]>:$table,
                       Index:$index);
  let assemblyFormat = [{
    $condition `,` $value `,` $table `[` $index `]` attr-dict `:` type($value) `,` type($table)
  }];
}

def Plan_SortOp : Plan_Op<"sort", [HasParent<"KernelOp">]> {
  let summary = "Writes the indices that sort each row. Both views have all the kernel's loops";
  let arguments = (ins Arg<AnyMemRef, "", [MemRead]>:$keys, Arg<AnyMemRef, "", [MemWrite]>:$indices,
                       UnitAttr:$descending, UnitAttr:$unsigned_keys);
  let assemblyFormat = "$keys `into` $indices attr-dict `:` type(operands)";
}

include "dialects/plan/TensorOps.td"
include "dialects/plan/WholeOps.td"

//===----------------------------------------------------------------------===//
// Entries
//===----------------------------------------------------------------------===//

class Plan_BlockOp<string mnemonic, list<Trait> traits>
    : Plan_Op<mnemonic, !listconcat([SingleBlock, NoTerminator], traits)> {
  let regions = (region SizedRegion<1>:$region);
}

def Plan_EntryOp : Plan_BlockOp<"entry", [HasParent<"::mlir::ModuleOp">, IsolatedFromAbove, Symbol,
                                          NoRegionArguments]> {
  let summary = "An entry point: its buffers and partitions. Memory planning sizes the arenas";
  let arguments = (ins SymbolNameAttr:$sym_name, OptionalAttr<I64Attr>:$scratch_bytes,
                       OptionalAttr<I64Attr>:$saved_bytes, OptionalAttr<I64Attr>:$worker_bytes);
  let assemblyFormat = "$sym_name attr-dict-with-keyword $region";
}

def Plan_PartitionOp : Plan_BlockOp<"partition", [HasParent<"EntryOp">, NoRegionArguments]> {
  let summary = "What one call from the runtime does. See gradc_abi_partition_facts";
  let arguments = (ins UnitAttr:$backward, OptionalAttr<StrAttr>:$cut,
                       OptionalAttr<I64Attr>:$saved_bytes);
  let assemblyFormat = "attr-dict-with-keyword $region";
}

class Plan_BufferOp<string mnemonic, list<Trait> traits> : Plan_Op<mnemonic, traits> {
  let results = (outs Plan_Buffer:$result);
}

def Plan_SlotOp : Plan_BufferOp<"slot", [Pure, HasParent<"EntryOp">]> {
  let summary = "Memory that the caller hands in";
  let arguments = (ins Graph_Slot:$slot, StrAttr:$name);
  let assemblyFormat = "$slot $name attr-dict";
}

def Plan_ConstantOp : Plan_BufferOp<"constant", [Pure, HasParent<"EntryOp">]> {
  let summary = "A small table in the object";
  let arguments = (ins ElementsAttr:$value);
  let assemblyFormat = "attr-dict $value";
}

def Plan_AllocOp : Plan_BufferOp<"alloc", [MemoryEffects<[MemAlloc]>, HasParent<"EntryOp">]> {
  let summary = "Memory for a value at its largest. Memory planning gives it a place";
  let arguments = (ins I64Attr:$bytes, OptionalAttr<Plan_Arena>:$arena,
                       OptionalAttr<I64Attr>:$offset);
  let assemblyFormat = "$bytes (`in` $arena^ `at` $offset)? attr-dict";
}

def Plan_OffsetOp : Plan_BufferOp<"offset", [Pure]> {
  let summary = "An address some bytes further on, times a loop's index if there is one";
  let arguments = (ins Plan_Buffer:$base, Graph_Dims:$bytes, Optional<I64>:$index);
  let assemblyFormat = "$base `by` custom<Dims>($bytes) (`times` $index^)? attr-dict";
}

def Plan_LaunchOp : Plan_Op<"launch", [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Runs a kernel to its end";
  let arguments = (ins FlatSymbolRefAttr:$kernel, Variadic<Plan_Buffer>:$buffers);
  let assemblyFormat = "$kernel `(` $buffers `)` attr-dict";
}

def Plan_CheckOp : Plan_Op<"check"> {
  let summary = "Returns from the partition with a message and an i64 witness, unless a bool is true";
  let arguments = (ins Plan_Buffer:$condition, Plan_Buffer:$witness, StrAttr:$message);
  let assemblyFormat = "$condition `,` $witness `,` $message attr-dict";
}

def Plan_BindOp : Plan_Op<"bind"> {
  let summary = "Gives a computed dimension the i64 in a buffer, as graph.bind does";
  let arguments = (ins Graph_Dims:$dimension, Plan_Buffer:$value);
  let assemblyFormat = "custom<Dims>($dimension) `=` $value attr-dict";
  let extraClassDeclaration = [{
    const graph::DimAtom &symbol() { return *getDimension()[0].asSymbol(); }
  }];
}

class Plan_PagingOp<string mnemonic> : Plan_Op<mnemonic> {
  let arguments = (ins Plan_Buffer:$start, Graph_Dims:$bytes);
  let assemblyFormat = "$start `for` custom<Dims>($bytes) attr-dict";
}

def Plan_ForeseeOp : Plan_PagingOp<"foresee"> {
  let summary = "Starts to read part of a mapped weight from its file, without making it resident";
}

def Plan_FetchOp : Plan_PagingOp<"fetch"> {
  let summary = "Makes part of a mapped weight resident, and nothing around it";
}

def Plan_ReleaseOp : Plan_PagingOp<"release"> {
  let summary = "Undoes a fetch";
}

def Plan_HostOp : Plan_Op<"host"> {
  let summary = "Hands dense tensors of these types to the application, and returns if it fails";
  let arguments = !con((ins Variadic<Plan_Buffer>:$buffers, TypeArrayAttr:$types), hostCallAttributes);
  let assemblyFormat = "$op_type `(` $buffers `)` attr-dict";
}

def Plan_IfOp : Plan_Op<"if", [SingleBlock, NoTerminator, NoRegionArguments]> {
  let summary = "Runs one of two regions, by a bool in memory";
  let arguments = (ins Plan_Buffer:$condition);
  let regions = (region SizedRegion<1>:$then_region, SizedRegion<1>:$else_region);
  let assemblyFormat = "$condition attr-dict-with-keyword $then_region `else` $else_region";
}

def Plan_TilesOp : Plan_BlockOp<"tiles", [NoRegionArguments]> {
  let summary = "Runs its region for each value of some named dimensions, as graph.tiles does";
  let description = [{ With `parallel`, workers share the runs, and each runs its kernels alone. }];
  let arguments = (ins Graph_Dims:$indices, Graph_Dims:$counts, UnitAttr:$parallel);
  let assemblyFormat = [{
    custom<Dims>($indices) `below` custom<Dims>($counts) attr-dict-with-keyword $region
  }];
}

def Plan_LoopOp : Plan_BlockOp<"loop", []> {
  let summary = "Runs its region for each i64 index below the trip count";
  let arguments = (ins Graph_Dims:$trip_count, UnitAttr:$reverse);
  let assemblyFormat = "custom<Dims>($trip_count) attr-dict-with-keyword $region";
  let hasVerifier = 1;
}

#endif
