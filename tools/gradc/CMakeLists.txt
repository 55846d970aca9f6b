find_package(cxxopts REQUIRED CONFIG)
find_package(nlohmann_json 3.11 REQUIRED CONFIG)

add_library(gradc_cli OBJECT
  Batches.cpp
  Bench.cpp
  Check.cpp
  Command.cpp
  Compilation.cpp
  Compile.cpp
  CompileFlags.cpp
  CompiledFolder.cpp
  Console.cpp
  Convert.cpp
  CopiedLabels.cpp
  DataCheck.cpp
  DataShapes.cpp
  Depfile.cpp
  Destinations.cpp
  Drawing.cpp
  Evaluation.cpp
  Execute.cpp
  Export.cpp
  History.cpp
  InertProgram.cpp
  Inspect.cpp
  Interrupts.cpp
  LanguageFlags.cpp
  LearningRate.cpp
  LoadWeights.cpp
  Main.cpp
  MemoryReport.cpp
  Plot.cpp
  Predictions.cpp
  Profile.cpp
  ProgressBar.cpp
  Ranks.cpp
  Receipts.cpp
  Run.cpp
  RunFiles.cpp
  RunRecord.cpp
  Standardization.cpp
  Stepper.cpp
  Summary.cpp
  TableFlags.cpp
  Timeline.cpp
  Train.cpp
  TrainFlags.cpp
  TrainSettings.cpp
  TrainingLoop.cpp
  TrainingRun.cpp
  UserCache.cpp)
target_compile_definitions(gradc_cli PRIVATE GRADC_VERSION="${PROJECT_VERSION}")
set_source_files_properties(Ranks.cpp PROPERTIES
  COMPILE_DEFINITIONS GRADC_SOVERSION="${GRADC_SOVERSION}")
# The time is spent in compiled models. More optimisation here only slows the build.
target_compile_options(gradc_cli PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_libraries(gradc_cli
  PUBLIC gradc_data gradc_machine gradc::cuda PRIVATE cxxopts::cxxopts nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
# A model's library finds its mathematical functions in the process.
target_link_options(gradc_cli INTERFACE "LINKER:--push-state,--no-as-needed,-lm,--pop-state")

# Toolchain.h says why there are two programs.
add_executable(gradc WithoutCompiler.cpp)
target_link_libraries(gradc PRIVATE gradc_cli)

if(GRADC_BUILD_COMPILER)
  add_executable(gradc-compiler WithCompiler.cpp)
  add_executable(gradc::compiler ALIAS gradc-compiler)
  set_target_properties(gradc-compiler PROPERTIES EXPORT_NAME compiler)
  target_link_libraries(gradc-compiler PRIVATE gradc_cli gradc_compiler)
  add_dependencies(gradc gradc-compiler)
endif()

# They load the library for MPI by name, and only under mpirun.
foreach(program gradc gradc-compiler)
  if(TARGET ${program} AND TARGET gradc_mpi)
    set_target_properties(${program} PROPERTIES BUILD_RPATH $<TARGET_FILE_DIR:gradc_mpi>)
    add_dependencies(${program} gradc_mpi)
  endif()
endforeach()
