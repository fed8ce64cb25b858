# Every folder here that has a CMakeLists.txt is a suite that CTest runs. Python tests are found by
# pytest instead; `make test` runs both.
find_package(GTest REQUIRED)

# A precompiled header is only reused under the same code model, so the library that holds it and
# the test programs all take the compiler's default.
add_library(heddle_test_main STATIC main.cc)
set_target_properties(heddle_test_main PROPERTIES POSITION_INDEPENDENT_CODE OFF)
target_link_libraries(heddle_test_main PUBLIC heddle_core GTest::gmock)
target_precompile_headers(heddle_test_main PRIVATE precompiled.h)

# heddle_tests([DEPS <target>...]): builds every .cc file of this folder into the GoogleTest
# program <folder>_test, which CTest runs with a module cache of its own.
function(heddle_tests)
  cmake_parse_arguments(ARG "" "" "DEPS" ${ARGN})
  get_filename_component(suite ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_executable(${suite}_test ${sources})
  set_target_properties(${suite}_test PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_link_libraries(${suite}_test PRIVATE heddle_test_main ${ARG_DEPS})
  target_precompile_headers(${suite}_test REUSE_FROM heddle_test_main)
  add_test(NAME ${suite} COMMAND ${suite}_test)
  set_tests_properties(${suite} PROPERTIES
    TIMEOUT 600
    ENVIRONMENT XDG_CACHE_HOME=${CMAKE_CURRENT_BINARY_DIR}/cache)
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite IN LISTS suites)
  get_filename_component(folder ${suite} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
