gradc_tool_library(gradc_report
  SOURCES Drawing.cpp Inspection.cpp InspectionText.cpp MemoryReport.cpp Page.cpp ScoresText.cpp
          Summary.cpp TimingText.cpp
  USES gradc_folder)
