heddle_layer(tools)
add_subdirectory(files)
add_subdirectory(heddle)

if(HEDDLE_COMPILER)
  add_subdirectory(heddle-compile)
  add_subdirectory(heddle-exec)
  add_subdirectory(heddle-opt)
endif()
