gradc_unit_test(runtime-test
  SOURCES CheckpointTest.cpp ElementTest.cpp GroupTest.cpp LinearProgram.cpp LoopTest.cpp
          RefusalTest.cpp ResourceTest.cpp RowGradientTest.cpp Support.cpp
  USES gradc::runtime)
# It calls glibc's own allocator, under that library's names.
set_source_files_properties(Support.cpp PROPERTIES
  COMPILE_OPTIONS $<$<CXX_COMPILER_ID:Clang>:-Wno-reserved-identifier>)

find_path(GRADC_CUDA_INCLUDE cublas_v2.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
target_sources(runtime-test PRIVATE CudaHeadersTest.cpp)
if(GRADC_CUDA_INCLUDE)
  set_source_files_properties(CudaHeadersTest.cpp PROPERTIES
    COMPILE_OPTIONS "-idirafter;${GRADC_CUDA_INCLUDE}")
endif()

if(TARGET gradc::compiler)
  gradc_add_model(padded MODEL padded.onnx
    OPTIONS --loss cross-entropy --dim batch=1..4 --dim length=2..40 --train weight3?)
  target_sources(runtime-test PRIVATE CompiledTest.cpp HostOpTest.cpp PaddedTest.cpp)
  target_link_libraries(runtime-test PRIVATE cnn snake padded)
  target_compile_definitions(runtime-test
    PRIVATE PADDED_WEIGHTS="$<TARGET_PROPERTY:padded,GRADC_WEIGHTS>"
    PRIVATE CNN_TEMPLATE="$<TARGET_PROPERTY:cnn,GRADC_FOLDER>/cnn.export")
endif()

if(TARGET gradc::compiler AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  # It compiles the runtime once more, so it is built only when the tests run.
  add_executable(race-test EXCLUDE_FROM_ALL RaceTest.cpp)
  gradc_compile_again(race-test gradc_support gradc_runtime)
  target_compile_definitions(race-test
    PRIVATE CNN_TEMPLATE="$<TARGET_PROPERTY:cnn,GRADC_FOLDER>/cnn.export")
  target_compile_options(race-test PRIVATE -O0 -gline-tables-only -fsanitize=thread)
  target_link_options(race-test PRIVATE -fsanitize=thread)
  target_link_libraries(race-test PRIVATE cnn)
  set_target_properties(race-test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/bin)
  add_test(NAME build-race-test
           COMMAND ${CMAKE_COMMAND} --build ${PROJECT_BINARY_DIR} --target race-test)
  add_test(NAME race-test COMMAND race-test)
  set_tests_properties(build-race-test PROPERTIES FIXTURES_SETUP race RUN_SERIAL ON)
  set_tests_properties(race-test PROPERTIES FIXTURES_REQUIRED race)
endif()
