# These tests compile operations, so a build without the compiler runs them only if it is lent one.
if(TARGET heddle-compile OR DEFINED ENV{HEDDLE_COMPILER})
  heddle_tests(DEPS heddle_tensor)
endif()
if(TARGET heddle-compile)
  add_dependencies(tensor_test heddle-compile)
endif()
