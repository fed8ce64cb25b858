heddle_layer(tools)

if(HEDDLE_COMPILER AND TARGET heddle_pipeline)
  add_subdirectory(heddle-compile)
endif()
