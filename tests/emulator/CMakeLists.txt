# Stand-ins for NVIDIA's libraries, in build/emulator. See docs/internals/emulator.md.
find_package(fmt REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(heddle_emulator SHARED ${sources})
set_target_properties(heddle_emulator PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulator)
target_link_libraries(heddle_emulator PRIVATE fmt::fmt)
# It runs only where it was built. A warp's words are read as several types, and each float
# operation must round by itself.
target_compile_options(heddle_emulator PRIVATE
  -march=native -fno-strict-aliasing -ffp-contract=off -fno-math-errno)

add_library(heddle_emulator_nccl SHARED nccl/nccl.cc)
set_target_properties(heddle_emulator_nccl PROPERTIES
  OUTPUT_NAME nccl SOVERSION 2 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulator)
target_link_libraries(heddle_emulator_nccl PRIVATE heddle_emulator)
target_compile_options(heddle_emulator_nccl PRIVATE -march=native)
