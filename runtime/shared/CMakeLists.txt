# The runtime and its CUDA device once more, from the same objects, as libgradc.so. It has a name of
# its own so that -lgradc_rt always means the static one.
add_library(gradc_runtime_shared SHARED
  $<TARGET_OBJECTS:gradc_support> $<TARGET_OBJECTS:gradc_runtime> $<TARGET_OBJECTS:gradc_cuda>)
add_library(gradc::runtime_shared ALIAS gradc_runtime_shared)
add_dependencies(gradc_runtime_shared gradc_runtime gradc_cuda)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(gradc_runtime_shared PROPERTIES
  OUTPUT_NAME gradc EXPORT_NAME runtime_shared LINKER_LANGUAGE CXX LINK_DEPENDS ${exports}
  VERSION ${PROJECT_VERSION} SOVERSION ${GRADC_SOVERSION})
target_include_directories(gradc_runtime_shared
  INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/../include>)
target_link_options(gradc_runtime_shared PRIVATE
  "-Wl,--version-script=${exports}" LINKER:--gc-sections)
gradc_find_headers(dlpack dlpack/dlpack.h libdlpack-dev)
# Compiled objects call the mathematical functions themselves.
target_link_libraries(gradc_runtime_shared PUBLIC dlpack::dlpack m PRIVATE gomp ${CMAKE_DL_LIBS})
