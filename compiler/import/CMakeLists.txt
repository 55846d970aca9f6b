find_package(Protobuf REQUIRED)
find_package(ONNX REQUIRED CONFIG)

file(GLOB op_families CONFIGURE_DEPENDS ops/*.cpp)
gradc_library(gradc_import
  SOURCES Constants.cpp Dimensions.cpp ExportTemplate.cpp Facts.cpp Importer.cpp Model.cpp
          ModelReader.cpp Node.cpp Origins.cpp Parameters.cpp Proto.cpp Registry.cpp Repeats.cpp
          Requirements.cpp Restore.cpp ShapeArithmetic.cpp TensorReader.cpp
          Translator.cpp Uses.cpp ${op_families}
  USES gradc_graph gradc_interpreter)
target_sources(gradc_import PRIVATE DecoderInputs.cpp HostNodes.cpp ModelEditor.cpp TidyGraph.cpp
  Trial.cpp edits/AdapterTemplate.cpp edits/Adapters.cpp edits/Classes.cpp edits/FreeBatch.cpp
  edits/Head.cpp edits/Layers.cpp edits/MatrixLayers.cpp edits/SampleFlow.cpp edits/Standardize.cpp
  edits/Uniform.cpp)
target_link_libraries(gradc_import PRIVATE onnx_proto)
