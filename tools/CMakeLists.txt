add_subdirectory(files)
add_subdirectory(heddle)

if(HEDDLE_COMPILER)
  add_subdirectory(heddle-compile)
  add_subdirectory(heddle-exec)
  add_subdirectory(heddle-opt)
  install(TARGETS heddle-compile heddle-exec heddle-opt COMPONENT compiler)
endif()
