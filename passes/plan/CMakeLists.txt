gradc_library(gradc_plan_passes
  SOURCES
    ChooseLayouts.cpp FormProducts.cpp Fuse.cpp GatherUpdates.cpp HiddenKeys.cpp
    KeepConvolutions.cpp LowerConvolutions.cpp LowerEmbeddings.cpp NarrowProducts.cpp Parts.cpp
    Pipelines.cpp PlanMemory.cpp RepeatActivations.cpp RowSums.cpp SinkConcats.cpp Spans.cpp
    StreamAttention.cpp StreamClasses.cpp TileAttention.cpp TileOutputLoss.cpp Tiles.cpp
    WeightCopies.cpp Winograd.cpp
    weights/Digits.cpp weights/DirectWeights.cpp weights/Fetching.cpp weights/LookUpRows.cpp
    weights/QuantizedMatrix.cpp weights/Widener.cpp weights/WidenWeights.cpp
    recompute/Eviction.cpp recompute/Recompute.cpp recompute/Replay.cpp recompute/Search.cpp
    recompute/Timeline.cpp
    fusion/ControlFlow.cpp fusion/EntryScheduler.cpp fusion/Expr.cpp fusion/Group.cpp
    fusion/KernelWriter.cpp fusion/LibraryProduct.cpp fusion/Merge.cpp fusion/ScalarOps.cpp fusion/Schedule.cpp
    fusion/Storage.cpp fusion/StoragePolicy.cpp fusion/StoredOps.cpp fusion/Views.cpp
    fusion/Chunks.cpp fusion/Destinations.cpp fusion/OverlapAdd.cpp fusion/WholeOps.cpp
  USES gradc_graph_passes gradc_plan)
gradc_tablegen(gradc_plan_passes Passes.td Passes.h.inc -gen-pass-decls -name Plan)
