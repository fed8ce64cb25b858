if(NOT HEDDLE_COMPILER)
  return()
endif()

heddle_tests(DEPS heddle_exec)
target_compile_definitions(exec_test PRIVATE LIBRARY_DIR="${CMAKE_LIBRARY_OUTPUT_DIRECTORY}"
                                             SOURCE_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
add_dependencies(exec_test probe_first)

# Libraries that know nothing of Heddle.
add_library(plain_library MODULE libraries/plain.c)
add_library(heap_library MODULE libraries/heap.c)
add_library(engine_library MODULE libraries/engine.cc)
target_link_libraries(engine_library PRIVATE heddle_mlir)
