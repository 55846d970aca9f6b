# The runtime and the training library each hold these objects, so that the second needs no more of
# the first than its C API. The runtime's folder adds this one, and gives it its own flags.
add_library(gradc_support OBJECT
  CheckpointFormat.cpp Elements.cpp Failure.cpp Layout.cpp Safetensors.cpp Validation.cpp
  ../runtime/platform/Files.cpp ../runtime/platform/Watch.cpp)
target_link_libraries(gradc_support PRIVATE dlpack::dlpack nlohmann_json::nlohmann_json)
