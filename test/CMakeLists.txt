find_package(GTest REQUIRED CONFIG)

# gradc_unit_test(NAME SOURCES ... [USES ...]) builds a GoogleTest program and registers it.
function(gradc_unit_test name)
  cmake_parse_arguments(arg "" "" "SOURCES;USES" ${ARGN})
  add_executable(${name} ${arg_SOURCES})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE ${arg_USES} GTest::gmock GTest::gtest_main)
  # Optimising GoogleTest's macros takes longer than running the tests.
  target_compile_options(${name} PRIVATE -O0)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/bin)
  add_test(NAME ${name} COMMAND ${name})
endfunction()

# gradc_compile_again(NAME LIBRARY...) adds the sources of libraries to a program with other flags.
# Each library is one file there, so that its headers are compiled once and the linter sees no twin.
# They get the threads of systems without OpenMP, since a sanitizer cannot see into libgomp.
function(gradc_compile_again name)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  foreach(library IN LISTS ARGN)
    get_target_property(folder ${library} SOURCE_DIR)
    get_target_property(sources ${library} SOURCES)
    list(FILTER sources INCLUDE REGEX "[.]cpp$")
    if(library STREQUAL gradc_runtime)
      list(APPEND sources platform/Processors.cpp)
    endif()
    list(TRANSFORM sources PREPEND ${folder}/)
    list(TRANSFORM sources REPLACE linux/OpenMpTeam OwnTeam)
    target_sources(${name} PRIVATE ${sources})
    set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${library})
  endforeach()
endfunction()

file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list IN LISTS lists)
  get_filename_component(folder ${list} DIRECTORY)
  add_subdirectory(${folder})
endforeach()

add_test(NAME layering COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}
                               -P ${CMAKE_CURRENT_SOURCE_DIR}/Layering.cmake)

if(GRADC_BUILD_COMPILER)
  find_program(GRADC_LIT NAMES lit llvm-lit HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
  file(CONFIGURE OUTPUT lit.site.cfg.py CONTENT [[
config.gradc_build = r"@PROJECT_BINARY_DIR@"
config.llvm_tools = r"@LLVM_TOOLS_BINARY_DIR@"
lit_config.load_config(config, r"@CMAKE_CURRENT_SOURCE_DIR@/lit.cfg.py")
]] @ONLY)
  add_test(NAME lit COMMAND ${GRADC_LIT} -sv ${CMAKE_CURRENT_BINARY_DIR})
endif()
