# Builds as part of gradc, or by itself against an installed one.
cmake_minimum_required(VERSION 3.25)
project(gradc_examples LANGUAGES C CXX)
if(PROJECT_IS_TOP_LEVEL)
  find_package(gradc REQUIRED)
endif()

# What a program with arguments and files needs there.
function(add_example name source)
  add_executable(${name} ${source})
  if(MINGW)
    target_sources(${name} PRIVATE windows.rc)
  elseif(WIN32)
    target_sources(${name} PRIVATE windows.manifest)
  elseif(EMSCRIPTEN)
    target_link_options(${name} PRIVATE -sNODERAWFS)
  endif()
endfunction()

gradc_add_model(cnn MODEL cnn.onnx OPTIONS --loss cross-entropy --dim batch=1..64)
target_compile_definitions(cnn INTERFACE CNN_WEIGHTS="$<TARGET_PROPERTY:cnn,GRADC_WEIGHTS>")

add_example(example-cpp Train.cpp)
target_compile_features(example-cpp PRIVATE cxx_std_20)
target_link_libraries(example-cpp PRIVATE cnn)

if(TARGET gradc::train)
  add_example(example-fit Fit.cpp)
  target_compile_features(example-fit PRIVATE cxx_std_20)
  target_link_libraries(example-fit PRIVATE cnn gradc::train)
endif()

add_example(example-c train.c)
set_target_properties(example-c PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_link_libraries(example-c PRIVATE cnn)

gradc_add_model(cnn_without_loss MODEL cnn.onnx OPTIONS --optimizer adamw --dim batch=32)
add_example(example-own-loss OwnLoss.cpp)
target_compile_features(example-own-loss PRIVATE cxx_std_20)
target_compile_definitions(example-own-loss
  PRIVATE CNN_WEIGHTS="$<TARGET_PROPERTY:cnn_without_loss,GRADC_WEIGHTS>")
target_link_libraries(example-own-loss PRIVATE cnn_without_loss)

gradc_add_model(snake MODEL snake.onnx OPTIONS --partition --loss mse --dim batch=1..64)
target_compile_definitions(snake INTERFACE SNAKE_WEIGHTS="$<TARGET_PROPERTY:snake,GRADC_WEIGHTS>")
add_example(example-custom-op CustomOp.cpp)
target_compile_features(example-custom-op PRIVATE cxx_std_20)
target_link_libraries(example-custom-op PRIVATE snake)

if(EMSCRIPTEN)
  gradc_add_web_module(page MODEL cnn
    FILES web/index.html web/page.css web/page.js web/plot.js web/digits.js web/worker.js)
endif()
