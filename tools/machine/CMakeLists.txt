find_package(Threads REQUIRED)

add_library(gradc_machine STATIC Bandwidth.cpp Peak.cpp Together.cpp)
target_include_directories(gradc_machine PUBLIC ${PROJECT_SOURCE_DIR})
# The limits must not depend on the type of build.
target_compile_options(gradc_machine PRIVATE -O3)
target_link_libraries(gradc_machine PRIVATE Threads::Threads)
