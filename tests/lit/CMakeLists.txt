if(NOT HEDDLE_COMPILER)
  return()
endif()

find_program(HEDDLE_LIT lit HINTS /usr/lib/llvm-22/bin REQUIRED)
add_test(NAME lit COMMAND ${HEDDLE_LIT} --succinct --verbose --param build=${PROJECT_BINARY_DIR}
                          ${CMAKE_CURRENT_SOURCE_DIR})
