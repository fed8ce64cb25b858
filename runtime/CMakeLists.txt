find_package(Threads REQUIRED)

heddle_layer(runtime)
add_subdirectory(plugins)
add_subdirectory(tasks)
add_subdirectory(devices)
add_subdirectory(vm)
add_subdirectory(calls)
add_subdirectory(async)
