# Hand-written kernels, with which the drivers, the VM and the emitter are tested on their own.
add_library(heddle_sample_kernels_cpu MODULE sample_kernels.c)
set_target_properties(heddle_sample_kernels_cpu PROPERTIES LIBRARY_OUTPUT_DIRECTORY .)

add_library(heddle_sample_kernels INTERFACE)
add_dependencies(heddle_sample_kernels heddle_sample_kernels_cpu)
file(GENERATE OUTPUT sample_kernels_path.h CONTENT
  "#define HEDDLE_SAMPLE_KERNELS \"$<TARGET_FILE:heddle_sample_kernels_cpu>\"
#define HEDDLE_SAMPLE_PTX \"${CMAKE_CURRENT_SOURCE_DIR}/sample_kernels.ptx\"\n")
target_include_directories(heddle_sample_kernels SYSTEM INTERFACE ${CMAKE_CURRENT_BINARY_DIR})

heddle_tests(DEPS heddle_plugins heddle_sample_kernels)
target_compile_definitions(devices_test PRIVATE DRIVER_PLUGIN="$<TARGET_FILE:deferred_driver>"
                           EMULATOR="$<TARGET_FILE:heddle_emulator>")
add_dependencies(devices_test deferred_driver heddle_emulator)
