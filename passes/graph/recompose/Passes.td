// The optional passes that find composites. passes/graph/Passes.td includes this file.
//
// Each expects simplified input, and leaves the parts that it replaced for simplification to remove.

def RecomposeNorms : GraphPass<"recompose-norms"> {
  let summary = "Finds layer norm and RMS norm in plain arithmetic";
}

def RecomposeActivations : GraphPass<"recompose-activations"> {
  let summary = "Finds both forms of GELU, and SiLU, in plain arithmetic";
}

def RecomposeEmbeddings : GraphPass<"recompose-embeddings"> {
  let summary = "Turns each gather of rows from a trainable matrix into an embedding";
  let options = [Option<"sparse", "sparse", "bool", "false", "Mark every embedding as sparse">];
}

def RecomposeAttention : GraphPass<"recompose-attention"> {
  let summary = "Finds attention: a softmax between two products, with its masks and dropout";
}

def AddLossEntry : GraphPass<"add-loss-entry"> {
  let summary = "Adds an evaluation without outputs, where training does without the logits";
}

def FuseOutputLoss : GraphPass<"fuse-output-loss"> {
  let summary = "Joins an output layer of many classes with its cross-entropy";
}

def FuseScaledSum : GraphPass<"fuse-scaled-sum"> {
  let summary = "Turns trees of sums and differences of scaled terms into scaled_sum";
}
