add_executable(gradc-limits Limits.cpp)
target_link_libraries(gradc-limits PRIVATE gradc_machine)
