if(HEDDLE_COMPILER)
  heddle_tests(DEPS heddle_symbolic)
  # Linking MLIR's target brings flags that the tests' precompiled header was not built with.
  set_target_properties(symbolic_test PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
endif()
