find_package(Protobuf REQUIRED)
find_package(ONNX REQUIRED CONFIG)
find_package(nlohmann_json 3.11 REQUIRED CONFIG)

file(GLOB sources CONFIGURE_DEPENDS *.cpp */*.cpp)
gradc_library(gradc_import SOURCES ${sources} USES gradc_graph gradc_interpreter)
# Every machine must choose the same blocks, or a checkpoint would not know its base.
set_source_files_properties(edits/Blocks.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
target_link_libraries(gradc_import PRIVATE onnx_proto nlohmann_json::nlohmann_json)
