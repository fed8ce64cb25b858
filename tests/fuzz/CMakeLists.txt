# Any build with Clang has the fuzzers. Only the fuzz preset lets them see into the libraries.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang OR HEDDLE_SANITIZE MATCHES thread)
  return()
endif()

function(heddle_fuzzer name)
  add_executable(${name} ${name}.cc)
  target_link_libraries(${name} PRIVATE heddle_layer_tests ${ARGN})
  target_compile_options(${name} PRIVATE -fsanitize=fuzzer)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
endfunction()

heddle_fuzzer(fuzz_readers heddle_files heddle_tensor heddle_vm)
if(HEDDLE_COMPILER)
  heddle_fuzzer(fuzz_compiler heddle_driver heddle_mlir heddle_vm)
  target_compile_options(fuzz_compiler PRIVATE -O1)
endif()
