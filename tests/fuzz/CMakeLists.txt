# Any build with Clang has the fuzzers. Only the fuzz preset lets them see into the libraries.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang OR HEDDLE_SANITIZE MATCHES thread)
  return()
endif()

function(heddle_fuzzer name)
  add_executable(${name} ${name}.cc)
  target_link_libraries(${name} PRIVATE ${ARGN})
  target_compile_options(${name} PRIVATE -fsanitize=fuzzer)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
endfunction()

find_package(nlohmann_json REQUIRED)
heddle_fuzzer(fuzz_readers heddle_codecs heddle_litertlm heddle_loaded_module
  nlohmann_json::nlohmann_json)
# All of the tensor library would take minutes to build with sanitizers.
target_sources(fuzz_readers PRIVATE ${PROJECT_SOURCE_DIR}/api/tensor/internal/safetensors.cc)
if(HEDDLE_COMPILER)
  heddle_fuzzer(fuzz_compiler heddle_driver heddle_mlir heddle_loaded_module)
  target_compile_options(fuzz_compiler PRIVATE -O1)
endif()
