find_library(GRADC_CSV csv REQUIRED)
find_path(GRADC_CSV_INCLUDE csv.h REQUIRED)
find_library(GRADC_UTF8PROC utf8proc REQUIRED)
find_path(GRADC_UTF8PROC_INCLUDE utf8proc.h REQUIRED)
find_package(JPEG REQUIRED GLOBAL)
find_package(PNG REQUIRED GLOBAL)
find_library(GRADC_EXIF exif REQUIRED)
find_path(GRADC_EXIF_INCLUDE libexif/exif-data.h REQUIRED)
find_program(GRADC_FLATC flatc REQUIRED NO_CMAKE_FIND_ROOT_PATH)
gradc_find_headers(flatbuffers flatbuffers/flatbuffers.h libflatbuffers-dev)

set(generated ${PROJECT_BINARY_DIR}/generated/flatbuffers)
add_custom_command(
  OUTPUT ${generated}/OrtCheckpoint_generated.h
  COMMAND ${GRADC_FLATC} --cpp -o ${generated} ${CMAKE_CURRENT_SOURCE_DIR}/OrtCheckpoint.fbs
  DEPENDS OrtCheckpoint.fbs
  VERBATIM)

add_library(gradc_data OBJECT
  ../../runtime/platform/${GRADC_SYSTEM}/Encodings.cpp
  Archive.cpp
  Array.cpp
  ClassNames.cpp
  Columns.cpp
  DataFiles.cpp
  InputSpec.cpp
  Npy.cpp
  Numbers.cpp
  OrtCheckpoint.cpp
  Ragged.cpp
  Samples.cpp
  Table.cpp
  TensorFile.cpp
  Text.cpp
  WatchedFile.cpp
  pictures/Decode.cpp
  pictures/Folder.cpp
  pictures/Pictures.cpp
  pictures/Preprocessing.cpp
  pictures/Resample.cpp
  ${generated}/OrtCheckpoint_generated.h)
set_target_properties(gradc_data PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(gradc_data PRIVATE ${root})
target_include_directories(gradc_data SYSTEM PRIVATE ${generated} ${GRADC_CSV_INCLUDE}
                                                     ${GRADC_UTF8PROC_INCLUDE} ${GRADC_EXIF_INCLUDE})
# Without the attribute for a DLL, its functions link from either kind of library.
target_compile_definitions(gradc_data PRIVATE $<$<BOOL:${WIN32}>:UTF8PROC_STATIC>)
gradc_optimize(gradc_data 2)
# GCC vectorizes these loops only then.
set_source_files_properties(pictures/Decode.cpp pictures/Resample.cpp PROPERTIES
  COMPILE_OPTIONS $<$<AND:$<CONFIG:Release>,$<NOT:$<BOOL:${MSVC}>>>:-O3>
  SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(gradc_data PRIVATE gradc::runtime nlohmann_json::nlohmann_json ZLIB::ZLIB
                                         JPEG::JPEG PNG::PNG ${iconv} flatbuffers::flatbuffers)
