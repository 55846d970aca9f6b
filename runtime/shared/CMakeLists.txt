# The runtime, and on Linux its CUDA device, once more from the same objects, as libgradc.so. It has
# a name of its own so that -lgradc_rt always means the static one.
add_library(gradc_runtime_shared SHARED
  $<TARGET_OBJECTS:gradc_support> $<TARGET_OBJECTS:gradc_runtime>)
add_library(gradc::runtime_shared ALIAS gradc_runtime_shared)
add_dependencies(gradc_runtime_shared gradc_runtime)
_gradc_give_xcode_a_source(gradc_runtime_shared CXX)
if(TARGET gradc_cuda)
  target_sources(gradc_runtime_shared PRIVATE $<TARGET_OBJECTS:gradc_cuda>)
  add_dependencies(gradc_runtime_shared gradc_cuda)
endif()
set_target_properties(gradc_runtime_shared PROPERTIES
  OUTPUT_NAME gradc EXPORT_NAME runtime_shared LINKER_LANGUAGE CXX
  VERSION ${PROJECT_VERSION} SOVERSION ${GRADC_SOVERSION})
target_include_directories(gradc_runtime_shared
  INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/../include>)
gradc_find_headers(dlpack dlpack/dlpack.h libdlpack-dev)
target_link_libraries(gradc_runtime_shared
  PUBLIC dlpack::dlpack PRIVATE ${GRADC_SYSTEM_LIBRARIES} ${CMAKE_DL_LIBS})

# It exports only the C API.
set(header ${CMAKE_CURRENT_SOURCE_DIR}/../include/gradc/gradc.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
file(STRINGS ${header} declarations REGEX "^[A-Za-z]")
string(REGEX MATCHALL "gradc_[a-z_]+[(]" functions "${declarations}")
string(REPLACE "(" "" functions "${functions}")
if(WIN32)
  list(JOIN functions "\n" functions)
  file(CONFIGURE OUTPUT gradc.def CONTENT "EXPORTS\n${functions}\n")
  target_sources(gradc_runtime_shared PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/gradc.def)
elseif(APPLE)
  list(JOIN functions "\n_" functions)
  file(CONFIGURE OUTPUT exports.txt CONTENT "_${functions}\n")
  target_link_options(gradc_runtime_shared PRIVATE
    LINKER:-exported_symbols_list,${CMAKE_CURRENT_BINARY_DIR}/exports.txt LINKER:-dead_strip)
else()
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  set_target_properties(gradc_runtime_shared PROPERTIES LINK_DEPENDS ${exports})
  target_link_options(gradc_runtime_shared PRIVATE
    "-Wl,--version-script=${exports}" LINKER:--gc-sections)
  # Compiled objects call the mathematical functions themselves.
  target_link_libraries(gradc_runtime_shared PUBLIC m)
endif()
