include "mlir/Pass/PassBase.td"

defvar planDialect = ["::gradc::plan::PlanDialect"];

def TileAttention : Pass<"plan-tile-attention", "::mlir::ModuleOp"> {
  let summary = "Computes attention and its gradients for one head and some queries at a time";
  let description = [{
    Each worker holds the scores of one tile, so memory is linear in the sequence length. A tile
    leaves out the keys that a mask hides from all of its queries. On a target without workers, a
    tile has all samples and heads, and all keys.
  }];
}

def StreamAttention : Pass<"plan-stream-attention", "::mlir::ModuleOp"> {
  let summary = "Hands attention to the back end's own kernels, which keep the scores on the chip";
  let description = [{
    It leaves attention in float64, or with heads wider than the target's `widest_head`, to
    plan-tile-attention. The gradient gets a forward op of its own, which a later CSE merges with the first.
  }];
  let options = [
    Option<"narrow", "narrow", "bool", "false", "Round the operands of float32 to bfloat16">];
  let dependentDialects = planDialect;
}

def TileOutputLoss : Pass<"plan-tile-output-loss", "::mlir::ModuleOp"> {
  let summary = "Computes the output layer and its loss for some rows at a time";
  let description = [{
    Where the gradient follows in the same partition, one loop computes both from the same logits.
    A large layer that needs no gradient of its own goes through some classes at a time instead.
  }];
  let options = [Option<"keepLogits", "keep-logits", "bool", "true",
                        "Hold logits of up to 256 MiB rather than compute some twice">];
}

def LowerEmbeddings : Pass<"plan-lower-embeddings", "::mlir::ModuleOp"> {
  let summary = "Keeps the gradients of embedding tables as touched rows and their sums";
  let description = [{
    A table that only lookups use stores its gradient that way, and if they are all `sparse`, its
    update touches only those rows. Any other use reads the sums through a map of row numbers.
  }];
  let dependentDialects = planDialect;
}

def SinkConcats : Pass<"plan-sink-concats", "::mlir::ModuleOp"> {
  let summary = "Moves the elementwise work that follows a concatenation into its parts";
  let description = [{
    A concatenation is always stored, so this saves a trip through memory in rotary embeddings and in
    the gradient of a split.
  }];
}

def ChooseLayouts : Pass<"plan-choose-layouts", "::mlir::ModuleOp"> {
  let summary = "Chooses the order in memory of each parameter's axes";
  let description = [{
    A convolution's filter is stored with its output channels innermost, then its input channels.
    All three forms of the convolution then read or write it in whole vectors. Every other parameter
    keeps its ONNX layout. Without `filter_outputs_innermost`, the output channels are outermost.
  }];
}

def Winograd : Pass<"plan-winograd", "::mlir::ModuleOp"> {
  let summary = "Computes 3 by 3 convolutions and their gradients with fewer multiplications";
  let description = [{
    Tiles have 4 by 4 or 2 by 2 outputs, whichever is estimated to be faster. A convolution with few
    channels or positions is left alone, and so is one with a stride, a dilation or groups.
  }];
}

def KeepConvolutions : Pass<"plan-keep-convolutions", "::mlir::ModuleOp"> {
  let summary = "Marks the convolutions that a library computes, and gives them its form";
  let description = [{
    That has two or three spatial axes and the same padding at both ends. It leaves those in float64,
    and those whose windows tile the input, which are plain products.
  }];
}

def LowerConvolutions : Pass<"plan-lower-convolutions", "::mlir::ModuleOp"> {
  let summary = "Rewrites convolutions as contractions over windows, with channels last";
  let description = [{
    Windows are views, so nothing is unfolded in memory. The exception is the input form with a
    stride, which adds up its products afterwards instead of multiplying by inserted zeros. It leaves
    those that plan-keep-convolutions has marked.
  }];
}

def RepeatActivations : Pass<"plan-repeat-activations", "::mlir::ModuleOp"> {
  let summary = "Computes a product's input again for the backward pass, where its source is kept";
  let description = [{
    The gradient of a norm or an activation function needs its input, and that of the next product
    its output. The output follows from the input element by element, so only the input is kept. Each
    copy has a `plan.apart` of its own, which keeps CSE from merging it with the original.
  }];
}

def WidenWeights : Pass<"plan-widen-weights", "::mlir::ModuleOp"> {
  let summary = "Widens a frozen weight anew for each product or lookup";
  let description = [{
    A weight that is converted or dequantised would otherwise be stored wide from its forward use to
    its backward one. A product that converts on reading takes a quantised matrix as a
    plan.dequantize. Any other gets a copy just before it, of a large weight in pieces. Each new op
    has a `plan.apart` of its own, which keeps CSE from merging them.
  }];
  let dependentDialects = planDialect;
}

def LookUpRows : Pass<"plan-look-up-rows", "::mlir::ModuleOp"> {
  let summary = "Copies the rows of a large frozen table one by one, each from a place that it binds";
  let description = [{
    The plan then knows which part of the table each launch reads, and can fetch just that. It does
    so with or without a budget, since a lookup that is fused may be summed in another order.
  }];
}

def NarrowProducts : Pass<"plan-narrow-products", "::mlir::ModuleOp"> {
  let summary = "Rounds the operands of float32 products to bfloat16";
  let description = [{
    Sums stay in float32. The convolutions that are still whole are rounded too. A weight is rounded
    for each product if products convert on reading, and otherwise once in a partition. Each such
    rounding has a `plan.apart` of its own, which keeps CSE from merging them.
  }];
}

def FormProducts : Pass<"plan-form-products", "::mlir::ModuleOp"> {
  let summary = "Hands contractions to a library, with the work around them that it can do";
  let description = [{
    That is widening the operands, adding a bias and rounding the result. Large products of 16-bit
    operands are padded to the sizes that tensor cores need.
  }];
  let dependentDialects = planDialect;
}

def Fuse : Pass<"plan-fuse", "::mlir::ModuleOp"> {
  let summary = "Turns graph entries into kernels and the plan that launches them";
  let description = [{
    Decides which values are stored and in what layout, and which statements share a kernel. Equal
    kernels become one, across all entries.
  }];
  let dependentDialects = [
    "::gradc::plan::PlanDialect", "::mlir::arith::ArithDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::math::MathDialect", "::mlir::memref::MemRefDialect"];
}

def GatherUpdates : Pass<"plan-gather-updates", "::mlir::ModuleOp"> {
  let summary = "Delays the updates of a fused step, so that many can share one launch";
  let options = [Option<"heldBytes", "held-bytes", "int64_t", "1 << 26",
                        "The memory that waiting updates may keep in use">];
}

def PlanMemory : Pass<"plan-memory", "::mlir::ModuleOp"> {
  let summary = "Gives each buffer an arena and an offset";
  let description = [{
    A buffer that several partitions use is saved, one that only parallel tiles use is the worker's,
    and the others are scratch. Buffers that are never in use together share memory.
  }];
}

def FetchWeights : Pass<"plan-fetch-weights", "::mlir::ModuleOp"> {
  let summary = "Keeps only the mapped weights of the running step resident";
  let description = [{
    A step fetches the bytes that it reads, and releases them. A region does so once if its weights
    are small, and otherwise each step within it does, so parallel tiles may come to run in turn.
    Whole weights are foreseen some way ahead, and in a loop the next piece.
  }];
}

def Recompute : Pass<"plan-recompute", "::mlir::ModuleOp"> {
  let summary = "Repeats launches of the forward pass in the backward pass, to fit a budget";
  let description = [{
    It follows plan-memory, and plans the entries that it changes again. A repeat runs the same
    kernel on the same values, so no result changes. It is an error if the training step cannot fit,
    and a warning if another entry cannot.
  }];
  let options = [
    Option<"budget", "budget", "int64_t", "0", "The bytes of an entry's scratch and saved arenas">,
    Option<"reserved", "reserved", "int64_t", "0", "The part of the budget that the workers take">,
    Option<"deep", "deep", "bool", "false", "Run a kernel more than twice if nothing else fits">];
}
