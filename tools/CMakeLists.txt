heddle_layer(tools)

if(HEDDLE_COMPILER)
  add_subdirectory(heddle-compile)
  add_subdirectory(heddle-opt)
endif()
