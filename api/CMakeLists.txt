heddle_layer(api)
add_subdirectory(loader)
add_subdirectory(tensor)
add_subdirectory(tflite)
