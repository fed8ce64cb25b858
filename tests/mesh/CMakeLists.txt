heddle_tests(DEPS heddle_session)
heddle_plugin(troublemaker troublemaker.c)
add_dependencies(mesh_test troublemaker)
target_compile_definitions(mesh_test PRIVATE
  HEDDLE_CPUSET_XML="${CMAKE_CURRENT_SOURCE_DIR}/cpuset.xml")
