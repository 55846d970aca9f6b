# It needs no toolkit to build, because NVIDIA's libraries are loaded at run time.
add_library(gradc_cuda STATIC
  Context.cpp Control.cpp Convolutions.cpp CudaDevice.cpp Graphs.cpp Kernels.cpp Libraries.cpp
  Products.cpp Uploads.cpp)
add_library(gradc::cuda ALIAS gradc_cuda)
set_target_properties(gradc_cuda PROPERTIES EXPORT_NAME cuda POSITION_INDEPENDENT_CODE ON)
target_include_directories(gradc_cuda PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}/../..)
target_compile_options(gradc_cuda PRIVATE $<$<CONFIG:Release>:-O2>)
target_link_libraries(gradc_cuda PUBLIC gradc_runtime PRIVATE ${CMAKE_DL_LIBS})
# The runtime refers to it only weakly, which would not pull it out of the archive.
target_link_options(gradc_cuda INTERFACE LINKER:-u,gradc_open_cuda)
