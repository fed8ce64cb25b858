heddle_tests(DEPS heddle_vm heddle_sample_kernels)
set_tests_properties(vm PROPERTIES WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
