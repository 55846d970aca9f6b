# The wheel's gradc-compiler: the same objects, with LLD and only the used parts of LLVM and MLIR.
find_library(GRADC_LLD_ELF lldELF HINTS ${LLVM_LIBRARY_DIR} REQUIRED)
find_library(GRADC_LLD_COMMON lldCommon HINTS ${LLVM_LIBRARY_DIR} REQUIRED)
find_package(ZLIB REQUIRED)
find_library(GRADC_ZSTD zstd REQUIRED)

# By file, because the imported targets of MLIR's archives depend on the shared LLVM.
file(GLOB archives ${LLVM_LIBRARY_DIR}/libMLIR*.a ${LLVM_LIBRARY_DIR}/libLLVM*.a)
list(JOIN archives "," archives)
add_library(gradc_static_llvm INTERFACE)
target_link_libraries(gradc_static_llvm INTERFACE
  "$<LINK_GROUP:RESCAN,${GRADC_LLD_ELF},${GRADC_LLD_COMMON},${archives}>" ZLIB::ZLIB ${GRADC_ZSTD})

add_executable(gradc-wheel-compiler EXCLUDE_FROM_ALL OwnLinker.cpp ../gradc/WithCompiler.cpp)
set_target_properties(gradc-wheel-compiler PROPERTIES
  GRADC_STATIC_LLVM ON RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(gradc-wheel-compiler PRIVATE gradc_cli gradc_compiler)
target_link_options(gradc-wheel-compiler PRIVATE LINKER:--wrap=main,--gc-sections,--strip-all)
