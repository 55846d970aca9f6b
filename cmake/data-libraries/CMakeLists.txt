# Builds the static libraries that the training library reads data with, with GCC or Clang, where there
# are no packages. SOURCES is a folder with each one's unpacked release. tools/cross uses this.
cmake_minimum_required(VERSION 3.25)
project(gradc_data_libraries LANGUAGES C)
include(ExternalProject)

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(EMSCRIPTEN)
  # Their long jumps have to be of one kind with gradc's exceptions.
  string(APPEND CMAKE_C_FLAGS " -fwasm-exceptions -msimd128")
endif()

function(find_source name)
  file(GLOB found LIST_DIRECTORIES true ${SOURCES}/${name}*)
  foreach(path IN LISTS found)
    if(IS_DIRECTORY ${path})
      set(source ${path} PARENT_SCOPE)
      return()
    endif()
  endforeach()
  message(FATAL_ERROR "There is no folder ${name}* in SOURCES, which is '${SOURCES}'")
endfunction()

# Takes patterns within the latest source.
function(add_data_library name)
  cmake_parse_arguments(arg "" "HEADER_FOLDER" "FILES;HEADERS;DEFINES" ${ARGN})
  list(TRANSFORM arg_FILES PREPEND ${source}/)
  list(TRANSFORM arg_HEADERS PREPEND ${source}/)
  file(GLOB files ${arg_FILES})
  file(GLOB headers ${arg_HEADERS})
  list(FILTER files EXCLUDE REGEX "/(pngtest|gz[a-z]*|utf8proc_data)[.]c$")
  add_library(${name} STATIC ${files})
  target_include_directories(${name} PUBLIC ${source} PRIVATE ${PROJECT_BINARY_DIR}/${name})
  target_compile_definitions(${name} PRIVATE ${arg_DEFINES})
  install(TARGETS ${name})
  install(FILES ${headers} DESTINATION include/${arg_HEADER_FOLDER})
endfunction()

find_source(zlib)
add_data_library(z FILES *.c HEADERS zlib.h zconf.h)

find_source(libcsv)
add_data_library(csv FILES libcsv.c HEADERS csv.h)

find_source(utf8proc)
add_data_library(utf8proc FILES *.c HEADERS utf8proc.h DEFINES UTF8PROC_STATIC)

find_source(libpng)
configure_file(${source}/scripts/pnglibconf.h.prebuilt png/pnglibconf.h COPYONLY)
install(FILES ${PROJECT_BINARY_DIR}/png/pnglibconf.h TYPE INCLUDE)
add_data_library(png FILES png*.c HEADERS png.h pngconf.h DEFINES PNG_ARM_NEON_OPT=0)
target_link_libraries(png PRIVATE z)

find_source(libexif)
file(CONFIGURE OUTPUT exif/config.h CONTENT "#define GETTEXT_PACKAGE \"libexif\"\n")
file(CONFIGURE OUTPUT exif/libexif/_stdint.h CONTENT "#include <stdint.h>\n")
install(FILES ${PROJECT_BINARY_DIR}/exif/libexif/_stdint.h DESTINATION include/libexif)
add_data_library(exif FILES libexif/*.c libexif/*/*.c HEADERS libexif/*.h HEADER_FOLDER libexif)

find_source(libjpeg-turbo)
set(toolchain "")
foreach(name CMAKE_TOOLCHAIN_FILE CMAKE_SYSTEM_NAME CMAKE_SYSTEM_PROCESSOR CMAKE_SYSTEM_VERSION
             CMAKE_C_COMPILER CMAKE_OSX_ARCHITECTURES CMAKE_OSX_DEPLOYMENT_TARGET CMAKE_OSX_SYSROOT
             CMAKE_ANDROID_ARCH_ABI CMAKE_ANDROID_NDK ANDROID_ABI ANDROID_PLATFORM)
  if(DEFINED CACHE{${name}})
    list(APPEND toolchain -D${name}=${${name}})
  endif()
endforeach()
ExternalProject_Add(libjpeg SOURCE_DIR ${source} BINARY_DIR ${PROJECT_BINARY_DIR}/jpeg
  CMAKE_ARGS --log-level=WARNING -Wno-dev ${toolchain}
             -DCMAKE_BUILD_TYPE=Release -DCMAKE_C_FLAGS=${CMAKE_C_FLAGS}
             -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DCMAKE_ARCHIVE_OUTPUT_DIRECTORY=<BINARY_DIR>/out
             -DCMAKE_INSTALL_PREFIX=<INSTALL_DIR> -DENABLE_SHARED=OFF
             -DWITH_TURBOJPEG=OFF -DWITH_SIMD=OFF
  BUILD_COMMAND ${CMAKE_COMMAND} --build . --target jpeg-static
  INSTALL_COMMAND "")
install(DIRECTORY ${PROJECT_BINARY_DIR}/jpeg/out/ TYPE LIB)
install(FILES ${PROJECT_BINARY_DIR}/jpeg/jconfig.h ${source}/jerror.h ${source}/jmorecfg.h
              ${source}/jpeglib.h TYPE INCLUDE)
