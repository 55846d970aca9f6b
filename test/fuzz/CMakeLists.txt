option(GRADC_FUZZ "Build fuzz-importer, and the compiler under ASan and UBSan; needs Clang" OFF)
if(NOT GRADC_BUILD_COMPILER)
  return()
endif()

# The target always exists, so that the linter knows how to compile it.
find_package(Protobuf REQUIRED)
find_package(ONNX REQUIRED CONFIG)
add_executable(fuzz-importer EXCLUDE_FROM_ALL FuzzImporter.cpp)
target_link_libraries(fuzz-importer PRIVATE gradc_import onnx_proto)
# It defines a hook of the sanitizer's, under that one's name.
target_compile_options(fuzz-importer PRIVATE -Wno-reserved-identifier)
target_link_options(fuzz-importer PRIVATE -fsanitize=fuzzer)
set_target_properties(fuzz-importer PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/bin)

if(GRADC_FUZZ)
  target_compile_options(gradc_mlir INTERFACE -fsanitize=fuzzer-no-link,address,undefined
    -fno-sanitize=vptr -fno-sanitize-recover=all -gline-tables-only -D_GLIBCXX_ASSERTIONS)
  target_link_options(gradc_mlir INTERFACE -fsanitize=address,undefined)
endif()
