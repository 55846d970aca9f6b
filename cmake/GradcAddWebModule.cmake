# Defines gradc_add_web_module(). docs/browser.md describes it.
cmake_policy(PUSH)
cmake_policy(VERSION 3.25)

function(gradc_add_web_module name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "MODEL" "FILES")
  if(NOT TARGET "${arg_MODEL}" OR arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "usage: gradc_add_web_module(NAME MODEL TARGET [FILES ...]), "
                        "with a target of gradc_add_model()")
  endif()
  if(NOT EMSCRIPTEN)
    message(FATAL_ERROR "gradc_add_web_module needs Emscripten: configure with emcmake")
  endif()
  # Beside this file once it is installed.
  find_path(wrapper gradc.js PATHS ${CMAKE_CURRENT_FUNCTION_LIST_DIR} PATH_SUFFIXES web ../web
            NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH NO_CACHE REQUIRED)

  set(language c)
  if(CMAKE_CXX_COMPILER_LOADED)
    set(language cpp)
  endif()
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${name}-program.${language})
  file(CONFIGURE OUTPUT ${source} @ONLY CONTENT [[
#include "@arg_MODEL@.h"
#ifdef __cplusplus
extern "C"
#endif
const gradc_program *gradc_web_program(void) { return @arg_MODEL@_program(); }
]])
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${name})
  add_executable(${name} ${source})
  set_target_properties(${name} PROPERTIES
    OUTPUT_NAME ${arg_MODEL} SUFFIX .js RUNTIME_OUTPUT_DIRECTORY ${folder}/$<0:>)
  target_link_libraries(${name} PRIVATE ${arg_MODEL})

  # It exports what the wrapper calls, and the linker drops the rest.
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${wrapper}/gradc.js)
  file(READ ${wrapper}/gradc.js text)
  string(REGEX MATCHALL "_gradc_[a-z_]+" functions "${text}")
  list(REMOVE_DUPLICATES functions)
  list(JOIN functions , functions)
  target_link_options(${name} PRIVATE
    --no-entry -sEXPORT_ES6 -sDYNAMIC_EXECUTION=0 -sEXPORTED_FUNCTIONS=_malloc,_free,${functions}
    -sEXPORTED_RUNTIME_METHODS=FS,UTF8ToString,wasmMemory)

  file(CONFIGURE OUTPUT ${folder}/${arg_MODEL}.d.ts CONTENT [[
export default function createModule(): Promise<import("./gradc.js").Module>;
]])
  get_target_property(compiled ${arg_MODEL} GRADC_FOLDER)
  set(copies "")
  foreach(file IN LISTS arg_FILES
               ITEMS ${wrapper}/gradc.js ${wrapper}/gradc-heap.js ${wrapper}/gradc.d.ts
                     ${compiled}/${arg_MODEL}.safetensors ${compiled}/${arg_MODEL}.export)
    cmake_path(ABSOLUTE_PATH file)
    cmake_path(GET file FILENAME copy)
    add_custom_command(OUTPUT ${folder}/${copy} DEPENDS ${file} VERBATIM
                       COMMAND ${CMAKE_COMMAND} -E copy ${file} ${folder})
    list(APPEND copies ${folder}/${copy})
  endforeach()
  target_sources(${name} PRIVATE ${copies})
endfunction()

cmake_policy(POP)
