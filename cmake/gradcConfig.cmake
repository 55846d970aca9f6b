# What find_package(gradc) reads. docs/building.md lists the targets.
include(${CMAKE_CURRENT_LIST_DIR}/GradcFindHeaders.cmake)
gradc_find_headers(dlpack dlpack/dlpack.h libdlpack-dev)
include(${CMAKE_CURRENT_LIST_DIR}/gradcTargets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/GradcAddModel.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/GradcAddWebModule.cmake)
set(gradc_runtime_FOUND TRUE)

# These are packaged apart, so they may be missing.
include(${CMAKE_CURRENT_LIST_DIR}/gradcTrainTargets.cmake OPTIONAL RESULT_VARIABLE gradc_train_FOUND)
include(${CMAKE_CURRENT_LIST_DIR}/gradcCompilerTargets.cmake OPTIONAL
        RESULT_VARIABLE gradc_compiler_FOUND)
set(gradc_mpi_FOUND FALSE)
if("mpi" IN_LIST gradc_FIND_COMPONENTS AND EXISTS ${CMAKE_CURRENT_LIST_DIR}/gradcMpiTargets.cmake)
  find_package(MPI QUIET COMPONENTS C)
  if(MPI_C_FOUND)
    include(${CMAKE_CURRENT_LIST_DIR}/gradcMpiTargets.cmake)
    set(gradc_mpi_FOUND TRUE)
  endif()
endif()

foreach(gradc_component IN LISTS gradc_FIND_COMPONENTS)
  if(gradc_FIND_REQUIRED_${gradc_component} AND NOT gradc_${gradc_component}_FOUND)
    set(gradc_FOUND FALSE)
    string(CONCAT gradc_NOT_FOUND_MESSAGE "The component '${gradc_component}' is not installed. "
           "There are runtime, train, compiler and mpi, which also needs MPI and the language C.")
  endif()
endforeach()
