gradc_tool_library(gradc_measure
  SOURCES Profile.cpp Stepper.cpp Timeline.cpp Timing.cpp
  USES gradc_folder gradc_machine)
