# The ABI header alone, which the code generator shares with the runtime.
add_library(gradc_abi INTERFACE)
target_include_directories(gradc_abi INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)

include(${CMAKE_CURRENT_SOURCE_DIR}/../cmake/GradcFindHeaders.cmake)
gradc_find_headers(dlpack dlpack/dlpack.h libdlpack-dev)
gradc_find_headers(nlohmann_json nlohmann/json.hpp nlohmann-json3-dev 3.11)
gradc_find_headers(protozero protozero/pbf_reader.hpp libprotozero-dev)

add_subdirectory(../support support)

if(GRADC_LINUX)
  set(own platform/linux/Cuda.cpp platform/linux/OpenMpTeam.cpp)
else()
  set(own platform/NoCuda.cpp platform/OwnTeam.cpp platform/Processors.cpp)
endif()
if(WIN32)
  list(APPEND own platform/windows/Waiting.cpp)
endif()
add_library(gradc_runtime STATIC
  $<TARGET_OBJECTS:gradc_support>
  api/Api.cpp
  api/Arguments.cpp
  api/Values.cpp
  checkpoint/Base.cpp
  checkpoint/Checkpoint.cpp
  checkpoint/Lineage.cpp
  checkpoint/Mapper.cpp
  export/Adapters.cpp
  export/Export.cpp
  export/Prune.cpp
  export/Wire.cpp
  group/Exchange.cpp
  group/Group.cpp
  platform/Cpu.cpp
  ${own}
  platform/Threads.cpp
  program/HostCalls.cpp
  program/Program.cpp
  program/Staging.cpp
  trainer/AveragedBatches.cpp
  trainer/BatchLog.cpp
  trainer/Features.cpp
  trainer/Memory.cpp
  trainer/PartialRuns.cpp
  trainer/RowGradient.cpp
  trainer/Settings.cpp
  trainer/State.cpp
  trainer/StoredTensor.cpp
  trainer/Trainer.cpp
  trainer/Window.cpp)
add_library(gradc::runtime ALIAS gradc_runtime)
set_target_properties(gradc_runtime PROPERTIES OUTPUT_NAME gradc_rt EXPORT_NAME runtime)
foreach(library gradc_support gradc_runtime)
  set_target_properties(${library} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_include_directories(${library}
    PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
    PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}/..)
  gradc_optimize(${library} 2)
endforeach()
target_link_libraries(gradc_runtime
  PUBLIC dlpack::dlpack
  PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> $<BUILD_INTERFACE:protozero::protozero>
          ${GRADC_SYSTEM_LIBRARIES})
if(EMSCRIPTEN)
  target_compile_options(gradc_runtime INTERFACE ${GRADC_COMPILE_OPTIONS})
  target_link_options(gradc_runtime INTERFACE ${GRADC_LINK_OPTIONS})
endif()

if(GRADC_LINUX)
  add_subdirectory(cuda)
endif()
