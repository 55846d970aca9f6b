gradc_library(gradc_graph_passes
  SOURCES Accumulate.cpp AddLoss.cpp AddOptimizer.cpp Contrastive.cpp Ctc.cpp Decompose.cpp
          DecomposeFused.cpp Formulas.cpp JoinProducts.cpp Logarithms.cpp LossSpec.cpp Means.cpp
          NarrowActivations.cpp NextTokens.cpp
          Pipelines.cpp Probabilities.cpp Scores.cpp Split.cpp SplitModes.cpp StabilizeLogs.cpp
          autodiff/Autodiff.cpp autodiff/CompositeRules.cpp autodiff/ControlFlowRules.cpp
          autodiff/ElementwiseRules.cpp autodiff/FusedRules.cpp autodiff/Pullback.cpp
          autodiff/TensorRules.cpp
          prefix/FindPrefix.cpp prefix/OutlinePrefix.cpp prefix/SamplesApart.cpp
          recompose/Activations.cpp recompose/Attention.cpp recompose/AttentionMatch.cpp
          recompose/Embeddings.cpp recompose/Matching.cpp recompose/Norms.cpp
          recompose/OutputLoss.cpp recompose/ScaledSum.cpp
          rows/Demand.cpp rows/EarlyValues.cpp rows/PackRows.cpp rows/Placement.cpp rows/RowSets.cpp
          rows/Unpacking.cpp rows/Visibility.cpp
          simplify/DeadCode.cpp simplify/Identities.cpp simplify/ScalarFolding.cpp
          simplify/Simplify.cpp
  USES gradc_graph)
gradc_tablegen(gradc_graph_passes Passes.td Passes.h.inc -gen-pass-decls -name Graph)
gradc_tablegen(gradc_graph_passes autodiff/Differentiable.td autodiff/Differentiable.h.inc
               -gen-op-interface-decls)
gradc_tablegen(gradc_graph_passes autodiff/Differentiable.td autodiff/Differentiable.cpp.inc
               -gen-op-interface-defs)
