heddle_tests(DEPS heddle_loader)
heddle_plugin(troublemaker troublemaker.c)
add_dependencies(mesh_test troublemaker)
