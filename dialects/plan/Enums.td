#ifndef GRADC_PLAN_ENUMS
#define GRADC_PLAN_ENUMS

include "mlir/IR/EnumAttr.td"

def Plan_KernelKind : I32EnumAttr<"KernelKind", "kernel kind", [
  // One pass over parallel loops.
  I32EnumAttrCase<"Elementwise", 0, "elementwise">,
  // One pass that also reduces, and then a pass over the results.
  I32EnumAttrCase<"Reduction", 1, "reduction">,
  // Several passes along each row, where later ones use what earlier ones reduced.
  I32EnumAttrCase<"Row", 2, "row">,
  // A sum of products of two operands, and then an epilogue over the results.
  I32EnumAttrCase<"Contraction", 3, "contraction">,
  // One pass whose reduced loops have to run in order, as for a scan or a scatter.
  I32EnumAttrCase<"Sequential", 4, "sequential">,
  I32EnumAttrCase<"Sort", 5, "sort">,
  // These are for a device, and each has one op of WholeOps.td.
  I32EnumAttrCase<"Product", 6, "product">, I32EnumAttrCase<"Convolution", 7, "convolution">,
  I32EnumAttrCase<"Attention", 8, "attention">, I32EnumAttrCase<"Segments", 9, "segments">]> {
  let cppNamespace = "::gradc::plan";
}

def Plan_AttentionPart : I32EnumAttr<"AttentionPart", "part of attention", [
  I32EnumAttrCase<"Blocks", 0, "blocks">, I32EnumAttrCase<"Forward", 1, "forward">,
  I32EnumAttrCase<"Queries", 2, "queries">, I32EnumAttrCase<"Keys", 3, "keys">]> {
  let cppNamespace = "::gradc::plan";
}

def Plan_Arena : I32EnumAttr<"Arena", "arena", [
  I32EnumAttrCase<"Scratch", 0, "scratch">, I32EnumAttrCase<"Saved", 1, "saved">,
  // Each worker has its own, for the body of parallel tiles.
  I32EnumAttrCase<"Worker", 2, "worker">]> {
  let cppNamespace = "::gradc::plan";
}

#endif
