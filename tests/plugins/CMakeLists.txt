heddle_tests(DEPS heddle_plugins)
target_compile_definitions(plugins_test PRIVATE LIBRARY_DIR="${CMAKE_LIBRARY_OUTPUT_DIRECTORY}")

foreach(name first second clashing failing future unresolved)
  heddle_plugin(probe_${name} probe.c)
  target_compile_definitions(probe_${name} PRIVATE NAME="${name}"
                                                   VERSION_SKEW=$<STREQUAL:${name},future>)
  add_dependencies(plugins_test probe_${name})
endforeach()
target_compile_definitions(probe_unresolved PRIVATE UNRESOLVED)

heddle_plugin(deferred_driver deferred_driver.c)
add_dependencies(plugins_test deferred_driver example_plugin)
