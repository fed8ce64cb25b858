# find_package(heddle) gives these targets:
#   heddle::tflite  the TFLite C API
#   heddle::llm     the C API for language models
#   heddle::plugin  the headers that a plug-in needs
#   heddle::tensor  distributed tensors in C++20, if fmt's headers are installed
get_filename_component(_heddle_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

# A program with the tensor library, which is static, finds the compiler through HEDDLE_COMPILER.
set(heddle_COMPILER "${_heddle_prefix}/bin/heddle-compile")

if(NOT TARGET heddle::tflite)
  add_library(heddle::plugin INTERFACE IMPORTED)
  add_library(heddle::tflite SHARED IMPORTED)
  add_library(heddle::llm SHARED IMPORTED)
  set_target_properties(heddle::plugin heddle::tflite heddle::llm PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${_heddle_prefix}/include")
  set_target_properties(heddle::tflite PROPERTIES
    IMPORTED_LOCATION "${_heddle_prefix}/lib/libtensorflowlite_c.so"
    IMPORTED_SONAME libtensorflowlite_c.so)
  set_target_properties(heddle::llm PROPERTIES
    IMPORTED_LOCATION "${_heddle_prefix}/lib/libheddle_llm.so"
    IMPORTED_SONAME libheddle_llm.so)

  find_path(HEDDLE_FMT_HEADERS fmt/core.h)
  if(HEDDLE_FMT_HEADERS)
    add_library(heddle::tensor STATIC IMPORTED)
    set_target_properties(heddle::tensor PROPERTIES
      IMPORTED_LOCATION "${_heddle_prefix}/lib/libheddle_tensor.a"
      INTERFACE_INCLUDE_DIRECTORIES "${_heddle_prefix}/include/heddle/cxx;${HEDDLE_FMT_HEADERS}"
      INTERFACE_COMPILE_FEATURES cxx_std_20
      INTERFACE_LINK_LIBRARIES "-pthread;${CMAKE_DL_LIBS}")
  endif()
endif()
unset(_heddle_prefix)
