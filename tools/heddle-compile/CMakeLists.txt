add_executable(heddle-compile main.cc progress.cc)
heddle_use_mlir(heddle-compile)
target_link_libraries(heddle-compile PRIVATE heddle_driver)
# The loader reads this note to tell builds apart in its cache keys.
target_link_options(heddle-compile PRIVATE LINKER:--build-id=sha1)

if(SKBUILD)
  heddle_bundle_libraries(heddle-compile)
endif()
