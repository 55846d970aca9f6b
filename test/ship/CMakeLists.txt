add_executable(steps Steps.cpp)
target_compile_options(steps PRIVATE -O0)
target_link_libraries(steps PRIVATE gradc::runtime ${CMAKE_DL_LIBS})
target_link_options(steps PRIVATE "LINKER:--push-state,--no-as-needed,-lm,--pop-state")
set_target_properties(steps PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/bin)

# The tests link it with programs of their own. It is built here for the linter's sake.
add_library(runner OBJECT cross/Runner.cpp)
target_compile_options(runner PRIVATE -O0)
target_link_libraries(runner PRIVATE gradc::runtime)
