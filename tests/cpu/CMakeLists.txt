if(HEDDLE_COMPILER)
  # This builds graphs itself, so it takes the compiler's precompiled header and not the tests'.
  add_executable(cpu_test schedule_test.cc)
  heddle_use_mlir(cpu_test)
  target_link_libraries(cpu_test PUBLIC heddle_pipeline heddle_devices GTest::gtest_main)
  add_test(NAME cpu COMMAND cpu_test)
  set_tests_properties(cpu PROPERTIES TIMEOUT 600)
endif()
