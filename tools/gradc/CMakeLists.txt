find_package(cxxopts REQUIRED CONFIG)

add_library(gradc_cli OBJECT
  Answer.cpp Bench.cpp Check.cpp Command.cpp Compile.cpp CompileFlags.cpp CompilerProcess.cpp
  Console.cpp Convert.cpp Eval.cpp Export.cpp Inspect.cpp Interrupts.cpp Main.cpp MpiRanks.cpp PictureFlags.cpp
  ProgressBar.cpp Run.cpp TableFlags.cpp Train.cpp TrainFlags.cpp)
target_compile_definitions(gradc_cli PRIVATE GRADC_VERSION="${PROJECT_VERSION}")
set_source_files_properties(MpiRanks.cpp PROPERTIES
  COMPILE_DEFINITIONS GRADC_SOVERSION="${GRADC_SOVERSION}")
# The time is spent in compiled models. More optimisation here only slows the build.
target_compile_options(gradc_cli PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_libraries(gradc_cli
  PUBLIC gradc_measure gradc_report gradc::cuda PRIVATE cxxopts::cxxopts ${CMAKE_DL_LIBS})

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
