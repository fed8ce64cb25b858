heddle_plugin(example_plugin plugin/example_plugin.c)
target_include_directories(example_plugin PRIVATE ${PROJECT_BINARY_DIR}/include)

add_executable(train_transformer transformer/train.cc)
target_link_libraries(train_transformer PRIVATE heddle_tensor)
