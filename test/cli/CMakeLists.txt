if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  return()
endif()

# The readers of files once more, under libFuzzer and the sanitizers. test_fuzz_readers.py runs it.
add_executable(fuzz-readers FuzzReaders.cpp ../runtime/LinearProgram.cpp)
gradc_compile_again(fuzz-readers gradc_support gradc_runtime gradc_data)

set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_compile_options(fuzz-readers PRIVATE -O0 -gline-tables-only -D_GLIBCXX_ASSERTIONS ${sanitizers})
target_link_options(fuzz-readers PRIVATE ${sanitizers})
target_include_directories(fuzz-readers SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated/flatbuffers)
# The library brings its headers and dependencies. Its own objects go unused.
target_link_libraries(fuzz-readers PRIVATE gradc::train)
set_target_properties(fuzz-readers PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/bin)
