find_package(fmt REQUIRED)

heddle_layer(core)
heddle_library(heddle_core)
# Only fmt's headers: format.cc compiles the rest.
get_target_property(fmt_headers fmt::fmt INTERFACE_INCLUDE_DIRECTORIES)
target_include_directories(heddle_core SYSTEM PUBLIC ${fmt_headers})
heddle_flatbuffer(heddle_core compile_request.fbs)
heddle_flatbuffer(heddle_core gpu_executable.fbs)
heddle_flatbuffer(heddle_core module.fbs)
add_subdirectory(flat)
add_subdirectory(litertlm)
add_subdirectory(tflite)
