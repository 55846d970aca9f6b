find_package(nlohmann_json 3.11 REQUIRED CONFIG)

# gradc_tool_library(NAME SOURCES ... USES ...) adds a part of what the program gradc does.
function(gradc_tool_library name)
  cmake_parse_arguments(arg "" "" "SOURCES;USES" ${ARGN})
  add_library(${name} STATIC ${arg_SOURCES})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
  # The time is spent in compiled models. More optimisation here only slows the build.
  target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:-O1>)
  target_link_libraries(${name} PUBLIC ${arg_USES} nlohmann_json::nlohmann_json)
endfunction()

add_subdirectory(machine)
add_subdirectory(folder)
add_subdirectory(measure)
add_subdirectory(report)
add_subdirectory(gradc)
if(GRADC_BUILD_COMPILER)
  add_subdirectory(gradc-opt)
endif()
if(GRADC_BUILD_WHEEL)
  add_subdirectory(packaging)
endif()
