add_executable(gradc-opt Main.cpp)
target_link_libraries(gradc-opt PRIVATE gradc_backends)
