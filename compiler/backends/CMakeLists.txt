gradc_library(gradc_backends SOURCES Backend.cpp Cpu.cpp Cuda.cpp
  USES gradc_codegen gradc_plan_passes)
