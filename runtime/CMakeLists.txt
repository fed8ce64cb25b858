find_package(Threads REQUIRED)

add_subdirectory(plugins)
add_subdirectory(tasks)
add_subdirectory(devices)
add_subdirectory(collectives)
add_subdirectory(vm)
add_subdirectory(calls)
add_subdirectory(async)
