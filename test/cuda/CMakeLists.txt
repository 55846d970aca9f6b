# The emulator needs the headers of CUDA 13 and cuDNN 9, LLVM and x86-64. Without it, the tests here
# are skipped.
find_path(GRADC_CUBLAS_HEADERS cublas_v2.h
  HINTS ${CUDAToolkit_ROOT} ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES include)
set(version "")
if(EXISTS ${GRADC_CUBLAS_HEADERS}/cuda.h)
  file(STRINGS ${GRADC_CUBLAS_HEADERS}/cuda.h version REGEX "^#define CUDA_VERSION 13")
endif()
find_path(GRADC_CUDNN_HEADERS cudnn_graph.h HINTS ${GRADC_CUBLAS_HEADERS})
if(NOT version OR NOT GRADC_CUDNN_HEADERS
   OR NOT GRADC_BUILD_COMPILER OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  foreach(test emulator-test cuda-api-test)
    add_test(NAME ${test} COMMAND ${CMAKE_COMMAND} -E false)
    set_tests_properties(${test} PROPERTIES SKIP_RETURN_CODE 1)
  endforeach()
  return()
endif()

add_executable(translate-kernels emulator/Translate.cpp)
target_include_directories(translate-kernels SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_compile_definitions(translate-kernels PRIVATE C_COMPILER="${CMAKE_C_COMPILER}")
target_compile_options(translate-kernels PRIVATE -O0)
target_link_libraries(translate-kernels PRIVATE LLVM)

add_library(emulated_driver SHARED
  emulator/Context.cpp
  emulator/DriverDevice.cpp
  emulator/DriverKernels.cpp
  emulator/DriverMemory.cpp
  emulator/DriverStreams.cpp
  emulator/Fiber.cpp
  emulator/Grid.cpp
  emulator/Matrices.cpp
  emulator/Memory.cpp
  emulator/Report.cpp)
target_include_directories(emulated_driver SYSTEM PUBLIC ${GRADC_CUBLAS_HEADERS} ${GRADC_CUDNN_HEADERS})
target_compile_options(emulated_driver PRIVATE -O1)
set_source_files_properties(emulator/Grid.cpp emulator/Matrices.cpp PROPERTIES COMPILE_OPTIONS -O2)
target_link_libraries(emulated_driver PRIVATE ${CMAKE_DL_LIBS})
# The report is written once, when the process ends.
target_link_options(emulated_driver PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic-functions)
set_target_properties(emulated_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

add_library(emulated_blas SHARED emulator/Blas.cpp)
set_target_properties(emulated_blas PROPERTIES OUTPUT_NAME cublasLt SOVERSION 13)
add_library(emulated_dnn SHARED emulator/Convolution.cpp emulator/Dnn.cpp)
set_target_properties(emulated_dnn PROPERTIES OUTPUT_NAME cudnn SOVERSION 9)
foreach(library emulated_blas emulated_dnn)
  target_compile_options(${library} PRIVATE -O2)
  target_link_libraries(${library} PRIVATE emulated_driver)
endforeach()

set_target_properties(translate-kernels emulated_driver emulated_blas emulated_dnn PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/emulator
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/emulator)

gradc_unit_test(emulator-test SOURCES emulator/EmulatorTest.cpp USES emulated_blas emulated_driver)
# The test's kernels have no PTX, so their IR stands in for it.
set(kernels ${CMAKE_CURRENT_SOURCE_DIR}/emulator/test_kernels.ll)
add_custom_command(
  OUTPUT translated.stamp
  COMMAND translate-kernels ${kernels} ${kernels} .
  COMMAND ${CMAKE_COMMAND} -E touch translated.stamp
  DEPENDS translate-kernels ${kernels})
target_sources(emulator-test PRIVATE translated.stamp)
target_compile_definitions(emulator-test
  PRIVATE KERNELS="${kernels}" TRANSLATED="${CMAKE_CURRENT_BINARY_DIR}")

set(model ${PROJECT_SOURCE_DIR}/examples/cnn.onnx)
set(flags --target cuda --loss cross-entropy --dim batch=1..4)
gradc_add_model(cnn_on_cuda MODEL ${model} OPTIONS ${flags})
add_custom_command(
  OUTPUT cnn.ll cnn.ptx
  COMMAND gradc-compiler compile ${model} --name cnn_on_cuda ${flags} --emit llvm > cnn.ll
  COMMAND gradc-compiler compile ${model} --name cnn_on_cuda ${flags} --emit ptx > cnn.ptx
  COMMAND translate-kernels cnn.ll cnn.ptx .
  DEPENDS gradc-compiler translate-kernels ${model})
gradc_unit_test(cuda-api-test SOURCES ApiTest.cpp cnn.ll USES cnn cnn_on_cuda emulated_driver)
add_dependencies(cuda-api-test emulated_blas emulated_dnn)
set_tests_properties(cuda-api-test PROPERTIES ENVIRONMENT
  "LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/test/emulator;GRADC_EMULATOR_KERNELS=${CMAKE_CURRENT_BINARY_DIR}")
