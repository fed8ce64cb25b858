find_package(Threads REQUIRED)

heddle_layer(runtime)
