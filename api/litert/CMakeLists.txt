# LiteRT's current C API is part of the TFLite library, and libLiteRt.so another name of that.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(heddle_litert OBJECT ${sources})
target_link_libraries(heddle_litert PRIVATE heddle_tflite)
target_link_libraries(tensorflowlite_c PRIVATE heddle_litert)
target_include_directories(heddle_tflite_headers INTERFACE include)

file(MAKE_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
file(CREATE_LINK libtensorflowlite_c.so ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libLiteRt.so SYMBOLIC)
install(FILES ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libLiteRt.so TYPE LIB COMPONENT runtime)

foreach(name IN ITEMS any common compiled_model custom_op_kernel environment environment_options
    layout model model_types opaque_options options tensor_buffer tensor_buffer_requirements
    tensor_buffer_types)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/include/litert/c/litert_${name}.h
    CONTENT "#include \"heddle/litert.h\"\n")
endforeach()
install(DIRECTORY include/ TYPE INCLUDE COMPONENT headers)
