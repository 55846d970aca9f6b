# pip builds this folder alone, with the runtime and the training library. With
# -DGRADC_PYTHON=INTERPRETER, gradc's own build makes the package in python/ of the build folder, for
# the tests.
cmake_minimum_required(VERSION 3.25)
project(gradc_python LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_CXX_STANDARD 20)
  set(CMAKE_CXX_STANDARD_REQUIRED ON)
  # Most of the time would otherwise go to the same headers, again for each file.
  set(CMAKE_UNITY_BUILD ON)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
  include(../cmake/Platform.cmake)
  add_subdirectory(../runtime runtime)
  add_subdirectory(../train train)
else()
  set(Python_EXECUTABLE ${GRADC_PYTHON})
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind REQUIRED CONFIG)

nanobind_add_module(gradc_python NB_SUPPRESS_WARNINGS Native.cpp)
set_target_properties(gradc_python PROPERTIES OUTPUT_NAME _native)
target_compile_options(nanobind-static PRIVATE -w)
# A model's library finds its mathematical functions in the process, where Python has put them.
target_link_libraries(gradc_python PRIVATE gradc::train gradc::cuda gradc::runtime ${CMAKE_DL_LIBS})
target_link_options(gradc_python PRIVATE LINKER:--exclude-libs,ALL)

if(PROJECT_IS_TOP_LEVEL)
  install(TARGETS gradc_python LIBRARY DESTINATION gradc)
else()
  set(package ${CMAKE_CURRENT_BINARY_DIR}/gradc)
  set_target_properties(gradc_python PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
  file(MAKE_DIRECTORY ${package})
  file(GLOB sources CONFIGURE_DEPENDS src/gradc/*.py src/gradc/tex[t] src/gradc/torc[h])
  foreach(source IN LISTS sources)
    cmake_path(GET source FILENAME name)
    file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
  endforeach()
endif()
