if(TARGET gradc::compiler)
  gradc_unit_test(train-test SOURCES FitTest.cpp USES cnn gradc::train)
endif()
