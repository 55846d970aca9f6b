gradc_library(gradc_graph PCH mlir SOURCES
  Builder.cpp BuilderLayout.cpp BuilderMath.cpp ComputedExtents.cpp Dim.cpp DimSyntax.cpp
  Folders.cpp FusedBuilder.cpp FusedShapeRules.cpp Ops.cpp Rearranging.cpp SampleFlow.cpp
  ShapeRules.cpp TargetFacts.cpp Types.cpp)
gradc_tablegen(gradc_graph Dialect.td Dialect.h.inc -gen-dialect-decls)
gradc_tablegen(gradc_graph Dialect.td Dialect.cpp.inc -gen-dialect-defs)
gradc_tablegen(gradc_graph Dialect.td Enums.h.inc -gen-enum-decls)
gradc_tablegen(gradc_graph Dialect.td Enums.cpp.inc -gen-enum-defs)
gradc_tablegen(gradc_graph Dialect.td Attributes.h.inc -gen-attrdef-decls)
gradc_tablegen(gradc_graph Dialect.td Attributes.cpp.inc -gen-attrdef-defs)
gradc_tablegen(gradc_graph Ops.td Ops.h.inc -gen-op-decls)
gradc_tablegen(gradc_graph Ops.td Ops.cpp.inc -gen-op-defs)
