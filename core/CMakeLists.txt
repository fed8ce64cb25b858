find_package(fmt REQUIRED)

heddle_layer(core)
# Header-only, so that libtensorflowlite_c.so needs nothing beside it but the C++ runtime.
heddle_library(heddle_core DEPS fmt::fmt-header-only)
heddle_flatbuffer(heddle_core compile_request.fbs)
heddle_flatbuffer(heddle_core module.fbs)
add_subdirectory(tflite)
