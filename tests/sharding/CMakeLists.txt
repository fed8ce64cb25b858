if(NOT HEDDLE_COMPILER)
  return()
endif()

# The compiler, with a planner that draws its choices. The linker then leaves the real solver out.
add_executable(heddle-compile-random-plans random_solver.cc $<TARGET_OBJECTS:heddle-compile>)
heddle_use_mlir(heddle-compile-random-plans)
target_link_libraries(heddle-compile-random-plans PRIVATE
  $<TARGET_PROPERTY:heddle-compile,LINK_LIBRARIES>)
target_link_options(heddle-compile-random-plans PRIVATE LINKER:--build-id=sha1)
