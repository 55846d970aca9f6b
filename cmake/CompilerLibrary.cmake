# Finds MLIR and defines how the parts of the compiler are built against it.
find_package(MLIR 22.1 REQUIRED CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)

add_library(gradc_mlir INTERFACE)
target_include_directories(gradc_mlir SYSTEM INTERFACE
  ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS} ${PROJECT_BINARY_DIR}/generated)
target_include_directories(gradc_mlir INTERFACE ${PROJECT_SOURCE_DIR})
# The property is that of the program being linked, so the wheel's compiler shares every object.
target_link_libraries(gradc_mlir INTERFACE
  "$<IF:$<BOOL:$<TARGET_PROPERTY:GRADC_STATIC_LLVM>>,gradc_static_llvm,MLIR;LLVM>")
# The compiler's time is spent inside LLVM. More optimisation here only slows the build.
target_compile_options(gradc_mlir INTERFACE
  $<$<CONFIG:Release>:-O1>
  "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")

# gradc_precompiled_header(NAME [EXTENDS NAME] [USES ...] HEADERS ...)
# One cuts the cost of a source file to a fraction. There are several, because clang-tidy reads all
# of one for each file that uses it.
function(gradc_precompiled_header name)
  cmake_parse_arguments(arg "" "EXTENDS" "USES;HEADERS" ${ARGN})
  if(arg_EXTENDS)
    get_target_property(inherited gradc_pch_${arg_EXTENDS} PRECOMPILE_HEADERS)
  endif()
  set(name gradc_pch_${name})
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/${name}.cpp CONTENT "")
  add_library(${name} OBJECT ${PROJECT_BINARY_DIR}/generated/${name}.cpp)
  target_link_libraries(${name} PRIVATE gradc_mlir ${arg_USES})
  target_precompile_headers(${name} PRIVATE ${inherited} ${arg_HEADERS})
  # After an edit to a comment, ccache would give back one that Clang refuses as out of date.
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_COMPILER_LAUNCHER "")
endfunction()

# gradc_library(NAME [PCH mlir|graph|kernel] SOURCES ... [USES ...])
function(gradc_library name)
  cmake_parse_arguments(arg "" "PCH" "SOURCES;USES" ${ARGN})
  if(NOT arg_PCH)
    set(arg_PCH graph)
  endif()
  add_library(${name} STATIC ${arg_SOURCES})
  target_link_libraries(${name} PUBLIC gradc_mlir ${arg_USES})
  target_precompile_headers(${name} REUSE_FROM gradc_pch_${arg_PCH})
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
endfunction()

# gradc_tablegen(LIBRARY FILE.td OUTPUT FLAGS...) writes generated/<this folder>/OUTPUT.
function(gradc_tablegen library source output)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  set(output ${PROJECT_BINARY_DIR}/generated/${folder}/${output})
  get_filename_component(output_folder ${output} DIRECTORY)
  file(MAKE_DIRECTORY ${output_folder})
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${LLVM_TOOLS_BINARY_DIR}/mlir-tblgen ${ARGN} ${includes} -I${PROJECT_SOURCE_DIR}
            ${CMAKE_CURRENT_SOURCE_DIR}/${source} --write-if-changed -o ${output} -d ${output}.d
    DEPENDS ${source}
    DEPFILE ${output}.d
    VERBATIM)
  target_sources(${library} PRIVATE ${output})
endfunction()
