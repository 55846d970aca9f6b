# The runtime and the training library each hold these objects, so that the second needs no more of
# the first than its C API. The runtime's folder adds this one, and gives it its own flags.
set(platform ../runtime/platform)
if(APPLE OR ANDROID OR EMSCRIPTEN)
  set(own ${platform}/posix/Digits.cpp)
else()
  set(own ${platform}/Digits.cpp)
endif()
if(EMSCRIPTEN)
  list(APPEND own ${platform}/wasm/Pages.cpp)
else()
  list(APPEND own ${platform}/${GRADC_SYSTEM}/Pages.cpp)
endif()
foreach(name AtomicFile Faults Handle Process)
  list(APPEND own ${platform}/${GRADC_SYSTEM}/${name}.cpp)
endforeach()
if(WIN32)
  list(APPEND own ${platform}/windows/Paths.cpp)
endif()

add_library(gradc_support OBJECT
  CheckpointFormat.cpp Elements.cpp Failure.cpp Glob.cpp Layout.cpp Safetensors.cpp Validation.cpp
  ${platform}/Files.cpp ${platform}/Watch.cpp ${own})
target_link_libraries(gradc_support PRIVATE dlpack::dlpack nlohmann_json::nlohmann_json)
