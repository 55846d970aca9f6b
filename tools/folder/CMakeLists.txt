gradc_find_headers(protozero protozero/pbf_reader.hpp libprotozero-dev)

# It calls the functions of compiler/Compiler.h, and leaves it to the program to supply them.
gradc_tool_library(gradc_folder
  SOURCES CacheFolders.cpp Compilation.cpp CompiledFolder.cpp DataShapes.cpp Depfile.cpp Export.cpp
          Fingerprint.cpp InertProgram.cpp ReuseRecord.cpp
  USES gradc::train)
target_link_libraries(gradc_folder PRIVATE protozero::protozero ${CMAKE_DL_LIBS})
# A model's library finds its mathematical functions in the process.
target_link_options(gradc_folder INTERFACE "LINKER:--push-state,--no-as-needed,-lm,--pop-state")
