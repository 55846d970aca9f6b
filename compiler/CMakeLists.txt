add_subdirectory(backends)
add_subdirectory(import)

gradc_library(gradc_compiler
  SOURCES Compiler.cpp Files.cpp LossFiles.cpp Manifest.cpp MasterWeights.cpp MemoryBudget.cpp
          MemoryOverTime.cpp Pipeline.cpp Replacing.cpp SystemLinker.cpp WeightsFile.cpp
          check/Check.cpp check/Comparison.cpp check/NativeProgram.cpp check/Samples.cpp
          check/Slopes.cpp
  USES gradc_backends gradc_import gradc_interpreter gradc_runtime)
set_source_files_properties(SystemLinker.cpp PROPERTIES
  COMPILE_DEFINITIONS GRADC_LLVM_TOOLS="${LLVM_TOOLS_BINARY_DIR}")
