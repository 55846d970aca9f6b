# Defines gradc_add_model(). docs/building.md describes it.
cmake_policy(PUSH)
cmake_policy(VERSION 3.25)

function(_gradc_find_compiler result)
  if(GRADC_COMPILER)
    set(wanted ${GRADC_COMPILER})
  elseif(TARGET gradc::compiler AND NOT CMAKE_CROSSCOMPILING)
    set(${result} $<TARGET_FILE:gradc::compiler> PARENT_SCOPE)
    return()
  else()
    set(wanted gradc-compiler)
  endif()
  find_program(_gradc_found ${wanted} NO_CMAKE_FIND_ROOT_PATH NO_CACHE)
  if(NOT _gradc_found)
    message(FATAL_ERROR "gradc_add_model: '${wanted}' was not found. Put a gradc-compiler that runs "
                        "on this machine on the PATH, or set GRADC_COMPILER to its path.")
  endif()
  set(${result} ${_gradc_found} PARENT_SCOPE)
endfunction()

# The flags that the toolchain implies. They come first, so that the caller's count.
function(_gradc_target_flags result)
  set(flags "")
  if(CMAKE_CROSSCOMPILING)
    string(TOLOWER "${CMAKE_SYSTEM_PROCESSOR}-${CMAKE_SYSTEM_NAME}" triple)
    string(REGEX REPLACE "^(arm64|armv[89](-a)?)-" aarch64- triple "${triple}")
    if(NOT CMAKE_SIZEOF_VOID_P EQUAL 8)
      message(FATAL_ERROR "gradc_add_model: gradc compiles only for 64-bit targets")
    endif()
    # Even another machine of this architecture need not have this one's processor.
    list(APPEND flags --triple ${triple} --cpu generic)
  endif()
  if(GRADC_CPU)
    list(APPEND flags --cpu ${GRADC_CPU})
  endif()
  set(${result} ${flags} PARENT_SCOPE)
endfunction()

function(gradc_add_model name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "MODEL" "OPTIONS;DEPENDS")
  if(NOT arg_MODEL OR arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "usage: gradc_add_model(NAME MODEL FILE [OPTIONS ...] [DEPENDS ...])")
  endif()
  if(NOT name MATCHES "^[A-Za-z_][A-Za-z0-9_]*$")
    message(FATAL_ERROR "gradc_add_model: '${name}' prefixes a symbol, so it must be a C identifier")
  endif()
  if("${arg_OPTIONS}" MATCHES "(^|;)(-o|--name|--emit|--depfile)([;=]|$)")
    message(FATAL_ERROR "gradc_add_model: leave ${CMAKE_MATCH_2} out of the OPTIONS of '${name}'")
  endif()
  _gradc_find_compiler(compiler)
  _gradc_target_flags(target_flags)

  cmake_path(ABSOLUTE_PATH arg_MODEL NORMALIZE OUTPUT_VARIABLE model)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${name}.gradc)
  set(stem ${folder}/${name})
  add_custom_command(
    OUTPUT ${stem}.o ${stem}.h ${stem}.safetensors ${stem}.so ${stem}.export ${stem}.json
    COMMAND ${compiler} compile ${model} -o ${folder} --name ${name} --depfile ${stem}.d
            ${target_flags} ${arg_OPTIONS}
    DEPENDS ${compiler} ${model} ${arg_DEPENDS}
    DEPFILE ${stem}.d
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    COMMENT "Compiling model ${name}"
    VERBATIM)

  add_library(${name} STATIC ${stem}.o ${stem}.h)
  set(language C)
  if(CMAKE_CXX_COMPILER_LOADED)
    set(language CXX)
  endif()
  set_target_properties(${name} PROPERTIES
    LINKER_LANGUAGE ${language} GRADC_FOLDER ${folder} GRADC_WEIGHTS ${stem}.safetensors)
  target_include_directories(${name} INTERFACE $<BUILD_INTERFACE:${folder}>)
  if(GRADC_SHARED_RUNTIME)
    target_link_libraries(${name} PUBLIC gradc::runtime_shared)
  elseif("${arg_OPTIONS}" MATCHES "(^|;)--target[;=]cuda(;|$)")
    target_link_libraries(${name} PUBLIC gradc::cuda)
  else()
    target_link_libraries(${name} PUBLIC gradc::runtime)
  endif()
endfunction()

cmake_policy(POP)
