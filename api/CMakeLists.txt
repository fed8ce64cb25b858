add_subdirectory(llm)
add_subdirectory(loader)
add_subdirectory(tensor)
add_subdirectory(tflite)
