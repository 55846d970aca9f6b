# What the tests build with another platform's toolchain, against the gradc that tools/cross built.
cmake_minimum_required(VERSION 3.25)
project(gradc_cross_tests LANGUAGES C CXX)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
find_package(gradc REQUIRED COMPONENTS train)

add_subdirectory(../../../examples examples EXCLUDE_FROM_ALL)
add_custom_target(examples ALL DEPENDS example-c example-cpp example-custom-op example-fit)

if(EMSCRIPTEN)
  add_compile_options(-fwasm-exceptions)
  add_link_options(-sNODERAWFS)
endif()
set(BUILD_GMOCK OFF)
add_subdirectory(/usr/src/googletest googletest EXCLUDE_FROM_ALL)
add_subdirectory(../../platform platform)
