#ifndef GRADC_GRAPH_DIALECT
#define GRADC_GRAPH_DIALECT

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Graph_Dialect : Dialect {
  let name = "graph";
  let cppNamespace = "::gradc::graph";
  let summary = "Whole-tensor computations, the same for every target";
  let description = [{
    Values are builtin tensors. Where one has a `?`, its encoding is a `#graph.dims` with the
    expression of each such extent. A signless integer is signed, and `i1` is a bool.

    Nothing broadcasts implicitly: the operands of an elementwise op have its result's shape.
  }];
  let useDefaultAttributePrinterParser = 1;
}

def Graph_Dims : AttrDef<Graph_Dialect, "Dims"> {
  let mnemonic = "dims";
  let summary = "Expressions over named dimensions";
  let description = [{
    A name carries its range: `#graph.dims<2 * batch[1, 64], floordiv(width[8, 32] + 1, 2)>`.
    A computed one starts with `?`.
  }];
  let parameters = (ins "::llvm::ArrayRef<::gradc::graph::Dim>":$dims);
  let genStorageClass = 0;
  let hasCustomAssemblyFormat = 1;
  let returnType = "::gradc::graph::ShapeRef";
  let convertFromStorage = "$_self.getDims()";
  let constBuilderCall = "::gradc::graph::DimsAttr::get($_builder.getContext(), $0)";
}

// Each case is its C++ name and its keyword.
class Graph_Enum<string name, list<list<string>> cases>
    : I32EnumAttr<name, name, !foreach(i, !range(cases), I32EnumAttrCase<cases[i][0], i, cases[i][1]>)> {
  let cppNamespace = "::gradc::graph";
}

// The tables of a call, as in gradc_abi_frame. Settings and results are named as its fields.
def Graph_Slot : Graph_Enum<"Slot", [
  ["Input", "input"], ["Output", "output"], ["Parameter", "parameter"],
  ["InputGradient", "input_gradient"], ["OutputGradient", "output_gradient"],
  ["Gradient", "gradient"], ["FirstMoment", "first_moment"], ["SecondMoment", "second_moment"],
  ["Setting", "setting"], ["Result", "result"], ["GradientRows", "gradient_rows"],
  ["Features", "features"]]>;

def Graph_UnaryKind : Graph_Enum<"UnaryKind", [
  ["Neg", "neg"], ["Abs", "abs"], ["Sign", "sign"], ["Not", "not"],
  ["Floor", "floor"], ["Ceil", "ceil"], ["Round", "round"], ["Sqrt", "sqrt"],
  ["Exp", "exp"], ["Expm1", "expm1"], ["Log", "log"], ["Log1p", "log1p"], ["Erf", "erf"],
  ["Sin", "sin"], ["Cos", "cos"], ["Tan", "tan"],
  ["Asin", "asin"], ["Acos", "acos"], ["Atan", "atan"],
  ["Sinh", "sinh"], ["Cosh", "cosh"], ["Tanh", "tanh"],
  ["Asinh", "asinh"], ["Acosh", "acosh"], ["Atanh", "atanh"]]>;

def Graph_BinaryKind : Graph_Enum<"BinaryKind", [
  ["Add", "add"], ["Sub", "sub"], ["Mul", "mul"], ["Div", "div"], ["Rem", "rem"], ["Pow", "pow"],
  ["Min", "min"], ["Max", "max"], ["And", "and"], ["Or", "or"], ["Xor", "xor"],
  ["ShiftLeft", "shift_left"], ["ShiftRight", "shift_right"]]>;

def Graph_Comparison : Graph_Enum<"Comparison", [
  ["Eq", "eq"], ["Ne", "ne"], ["Lt", "lt"], ["Le", "le"], ["Gt", "gt"], ["Ge", "ge"]]>;

// How many values become one. Only a scatter may replace. On bools, min is and, and max is or.
def Graph_Combiner : Graph_Enum<"Combiner", [
  ["Sum", "sum"], ["Product", "product"], ["Min", "min"], ["Max", "max"], ["Replace", "replace"]]>;

def Graph_ConvForm : Graph_Enum<"ConvForm", [
  ["Output", "output"], ["Input", "input"], ["Filter", "filter"]]>;

def Graph_Activation : Graph_Enum<"Activation", [
  ["Relu", "relu"], ["Sigmoid", "sigmoid"], ["Softplus", "softplus"], ["Silu", "silu"],
  ["Gelu", "gelu"], ["GeluTanh", "gelu_tanh"]]>;

// What identifies a call to the application, in both dialects. See gradc_abi_host_call. `places` says
// where each operand and then each result stands among the call's tensors.
defvar hostCallAttributes = (ins StrAttr:$domain, StrAttr:$op_type, StrAttr:$node,
                                 StrAttr:$node_attributes, I64Attr:$input_count,
                                 I64Attr:$output_count, DenseI64ArrayAttr:$places,
                                 UnitAttr:$backward);

#endif
