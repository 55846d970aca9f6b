find_package(ZLIB REQUIRED)
if(NOT WIN32)
  find_package(Iconv REQUIRED)
  set(iconv Iconv::Iconv)
endif()
gradc_find_headers(nlohmann_json nlohmann/json.hpp nlohmann-json3-dev 3.11)
cmake_path(GET CMAKE_CURRENT_SOURCE_DIR PARENT_PATH root)
add_subdirectory(data)

add_library(gradc_train STATIC
  $<TARGET_OBJECTS:gradc_data> $<TARGET_OBJECTS:gradc_support>
  ../runtime/platform/${GRADC_SYSTEM}/UserFiles.cpp
  Model.cpp Wording.cpp
  api/Datasets.cpp api/Runs.cpp
  evaluate/Evaluation.cpp evaluate/Execute.cpp evaluate/Inference.cpp evaluate/Predictions.cpp
  evaluate/WholeData.cpp
  feed/Batches.cpp feed/CopiedLabels.cpp feed/DataCheck.cpp feed/Dataset.cpp
  feed/FeatureCache.cpp feed/FeatureStore.cpp feed/TableLayouts.cpp
  files/Destinations.cpp files/History.cpp files/LoadWeights.cpp files/Plot.cpp files/Receipts.cpp
  files/RunFiles.cpp files/UserCache.cpp
  fit/BestSoFar.cpp fit/Fit.cpp fit/LearningRate.cpp fit/Ranks.cpp fit/RunRecord.cpp
  fit/Standardization.cpp fit/TrainSettings.cpp fit/TrainingLoop.cpp fit/TrainingRun.cpp
  weights/Authors.cpp weights/Exporting.cpp weights/PeftAdapter.cpp weights/ReadWeights.cpp
  weights/Recovery.cpp weights/StateDict.cpp)
add_library(gradc::train ALIAS gradc_train)
set_target_properties(gradc_train PROPERTIES EXPORT_NAME train POSITION_INDEPENDENT_CODE ON)
target_include_directories(gradc_train
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> PRIVATE ${root})
# The time is spent in compiled models. More optimisation here only slows the build.
gradc_optimize(gradc_train 1)
# An installed library names these without the paths that they have here.
set(GRADC_DATA_LIBRARIES png z csv utf8proc jpeg exif)
if(iconv AND NOT Iconv_IS_BUILT_IN)
  list(APPEND GRADC_DATA_LIBRARIES iconv)
endif()
set(GRADC_DATA_LIBRARIES ${GRADC_DATA_LIBRARIES} PARENT_SCOPE)
if(CMAKE_CROSSCOMPILING OR NOT GRADC_LINUX)
  # There they are seldom the system's, and may have been installed beside gradc.
  include(GNUInstallDirs)
  target_link_directories(gradc_train INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_LIBDIR}>)
endif()
target_link_libraries(gradc_train
  PUBLIC gradc::runtime
  PRIVATE "$<BUILD_INTERFACE:nlohmann_json::nlohmann_json;ZLIB::ZLIB;${GRADC_CSV};${GRADC_UTF8PROC}>"
          "$<BUILD_INTERFACE:JPEG::JPEG;PNG::PNG;${iconv};${GRADC_EXIF}>"
          "$<INSTALL_INTERFACE:${GRADC_DATA_LIBRARIES}>")
