if(HEDDLE_COMPILER)
  # MLIR's headers and flags stay in a library, so that the tests keep their precompiled header.
  add_library(heddle_emit_text STATIC support/emit_text.cc)
  heddle_use_mlir(heddle_emit_text)
  target_link_libraries(heddle_emit_text PRIVATE heddle_emit)
  set_target_properties(heddle_emit_text PROPERTIES
    INTERFACE_LINK_LIBRARIES "$<LINK_ONLY:heddle_emit>")
  heddle_tests(DEPS heddle_emit_text heddle_sample_kernels heddle_instance)
endif()
