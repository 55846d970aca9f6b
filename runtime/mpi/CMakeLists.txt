find_package(MPI QUIET COMPONENTS C)
if(NOT MPI_C_FOUND)
  message(STATUS "MPI was not found, so gradc will not train under mpirun")
  return()
endif()

# It is shared, because `gradc train` loads it only under mpirun. It needs neither runtime.
add_library(gradc_mpi SHARED Mpi.cpp)
add_library(gradc::mpi ALIAS gradc_mpi)
set_target_properties(gradc_mpi PROPERTIES
  EXPORT_NAME mpi VERSION ${PROJECT_VERSION} SOVERSION ${GRADC_SOVERSION}
  VISIBILITY_INLINES_HIDDEN ON)
target_include_directories(gradc_mpi
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
         $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/../include>
  PRIVATE ${PROJECT_SOURCE_DIR})
# Otherwise <mpi.h> declares C++ classes that need a library of their own.
target_compile_definitions(gradc_mpi PUBLIC OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
gradc_find_headers(dlpack dlpack/dlpack.h libdlpack-dev)
target_link_libraries(gradc_mpi PUBLIC MPI::MPI_C dlpack::dlpack)
