# What differs between the systems and compilers that the runtime is built for.
if(WIN32)
  set(GRADC_SYSTEM windows)
else()
  set(GRADC_SYSTEM posix)
endif()
string(COMPARE EQUAL "${CMAKE_SYSTEM_NAME}" Linux GRADC_LINUX)

if(MSVC)
  add_compile_options(/utf-8 /permissive- /Zc:__cplusplus /bigobj)
  add_compile_definitions(_CRT_SECURE_NO_WARNINGS)
else()
  add_compile_options(-Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers
                      $<$<BOOL:${GRADC_WERROR}>:-Werror>)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 20
   AND GRADC_LINUX)
  # Clang warns about libstdc++ 12's own use of a deprecated function in std::stable_sort.
  add_compile_options(-Wno-deprecated-declarations)
  # clang-tidy's check for the same walks through every header again, for each file.
  add_compile_options(-Wreserved-identifier)
endif()

# The libraries that a program in plain C has to name, as pkg-config does.
if(WIN32)
  add_compile_definitions(_WIN32_WINNT=0x0A00)
  set(GRADC_SYSTEM_LIBRARIES advapi32 synchronization)
  if(MINGW)
    list(APPEND GRADC_SYSTEM_LIBRARIES stdc++ pthread)
  endif()
elseif(GRADC_LINUX)
  set(GRADC_SYSTEM_LIBRARIES gomp stdc++ m)
elseif(APPLE)
  set(GRADC_SYSTEM_LIBRARIES c++)
elseif(ANDROID)
  set(GRADC_SYSTEM_LIBRARIES m)
elseif(EMSCRIPTEN)
  set(GRADC_COMPILE_OPTIONS -fwasm-exceptions)
  add_compile_options(${GRADC_COMPILE_OPTIONS} -msimd128)
  # By default the stack has 64 kB, and the memory stays at 16 MB.
  set(GRADC_LINK_OPTIONS -fwasm-exceptions -sDEFAULT_TO_CXX -sSTACK_SIZE=1MB -sALLOW_MEMORY_GROWTH)
endif()

# gradc_optimize(TARGET LEVEL) sets the level of a release, and lets a linker drop what is unused.
function(gradc_optimize target level)
  if(NOT MSVC)
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O${level}> -ffunction-sections)
  endif()
endfunction()
