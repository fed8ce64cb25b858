find_package(Threads REQUIRED)

heddle_layer(runtime)
add_subdirectory(plugins)
