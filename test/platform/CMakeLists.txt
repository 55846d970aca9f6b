# The tests of runtime/platform. test/ship builds them for other systems too.
set(sources FilesTest.cpp TeamTest.cpp TextTest.cpp)
if(CMAKE_CROSSCOMPILING)
  add_executable(platform-test ${sources})
  target_link_libraries(platform-test PRIVATE gradc::train GTest::gtest_main)
  target_include_directories(platform-test PRIVATE ../..)
  target_compile_definitions(platform-test PRIVATE GRADC_EMULATED)
  return()
endif()

# Here with the threads and the digits of other systems, which then stand in for the library's.
set(platform ${PROJECT_SOURCE_DIR}/runtime/platform)
gradc_unit_test(platform-test
  SOURCES ${sources} OraclesTest.cpp
          ${platform}/OwnTeam.cpp ${platform}/Processors.cpp ${platform}/posix/Digits.cpp
  USES gradc::train)
