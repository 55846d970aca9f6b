#ifndef GRADC_GRAPH_PASSES
#define GRADC_GRAPH_PASSES

include "mlir/Pass/PassBase.td"

class GraphPass<string name> : Pass<"graph-" # name, "::mlir::ModuleOp">;

def Simplify : GraphPass<"simplify"> {
  let summary = "Applies identities, merges equal ops and removes dead code";
  let description = [{
    One sweep forward rewrites and merges, and one backward removes what no write or check needs,
    down to single results of branches and loops. Nothing is repeated until it settles, so the cost
    is linear. Floats are never reassociated.
  }];
}

include "passes/graph/recompose/Passes.td"

def StabilizeLogs : GraphPass<"stabilize-logs"> {
  let summary = "Takes the logarithm of a sigmoid or a softmax from its input, so that it is finite";
  let description = [{
    It looks through rearrangements, `1 - p`, sums, products and normalizing quotients. What the
    model clips or adds an epsilon to stays as it is.
  }];
}

def AddLoss : GraphPass<"add-loss"> {
  let summary = "Adds the loss, its inputs and their checks to @model";
  let options = [
    ListOption<"losses", "losses", "std::string", "Each is KIND[@OUTPUT[:WEIGHT]]">,
    ListOption<"lossOptions", "options", "std::string", "Each is KEY=VALUE">];
}

def SplitModes : GraphPass<"split-modes"> {
  let summary = "Replaces @model by @infer, @evaluate, @train and @partial";
  let description = [{
    Each has a constant for the `training` setting, and only the writes that it is called for.
    @evaluate and @train need a loss.
  }];
  let options = [
    Option<"forwardOnly", "forward-only", "bool", "false", "Leave out @train and @partial">];
}

def FindPrefix : GraphPass<"find-prefix"> {
  let summary = "Marks where the frozen start of @train and of @evaluate ends";
  let description = [{
    That is the place which saves the most work for the bytes that a sample's features take. All before
    it is frozen, not random, and proved to keep the samples apart.
  }];
}

def PackRows : GraphPass<"pack-rows"> {
  let summary = "Computes only the rows that can reach an entry's writes, packed one after another";
  let description = [{
    What a mask, a slice or a lookup leaves out is followed back through the ops that treat each row
    alone, and through attention. Masks must follow from inputs and frozen tensors without a product.
  }];
}

def OutlinePrefix : GraphPass<"outline-prefix"> {
  let summary = "Moves what leads to an entry's graph.feature ops into @ENTRY_features";
}

def JoinProducts : GraphPass<"join-products"> {
  let summary = "Makes one product of the layers that have one input, as queries, keys and values do";
  let description = [{
    The weights are joined in each step, so this pays where they are copied anyway to round
    them.
  }];
}

def NarrowActivations : GraphPass<"narrow-activations"> {
  let summary = "Rounds to bfloat16 the results of layers that feed other layers";
  let description = [{
    That is how they are then saved, and autodiff rounds their gradients alike. What goes only to an
    output or the loss keeps its bits. Unless the target's products convert on reading, it also
    rounds what a layer reads, and so the gradient that the layer gives back.
  }];
}

def Autodiff : GraphPass<"autodiff"> {
  let summary = "Appends the backward pass to @train and @partial";
  let description = [{
    Each gradient is written as soon as it is complete. In @partial the backward pass follows a cut,
    and also starts from the gradients of the float outputs.
  }];
}

def AddOptimizer : GraphPass<"add-optimizer"> {
  let summary = "Adds @gradient_norm, @optimize and @step";
  let description = [{ @step is @train with an update in place of each write of a gradient. }];
  let options = [
    Option<"optimizer", "optimizer", "std::string", [{"adamw"}], "adamw, adamw-ort, sgd or none">];
}

def Accumulate : GraphPass<"accumulate"> {
  let summary = "Adds each parameter gradient to the stored one, under the `accumulate` setting";
}

def Split : GraphPass<"split"> {
  let summary = "Orders the ops of each entry into partitions, around host calls and named cuts";
  let description = [{
    Each op goes as late as its users allow. Only what a named cut's value needs then precedes it,
    writes come after the last host call that could fail, and host calls share a partition unless
    compiled work stands between them.
  }];
}

def Decompose : GraphPass<"decompose"> {
  let summary = "Rewrites composites, window_reduce and stop_gradient as primitives";
  let description = [{
    Composites of one input spell its row statistics alike, so that simplification leaves the
    backward pass with those of the forward pass. Half-precision ones compute in f32.
  }];
}

#endif
