foreach(folder IN ITEMS abi base types symbolic operators sharding targets module request flat tflite litertlm onnx)
  add_subdirectory(${folder})
endforeach()

# What every other layer may use. The primitives and the files' readers are named where needed.
add_library(heddle_core INTERFACE)
target_link_libraries(heddle_core INTERFACE heddle_abi heddle_module heddle_request heddle_expr)
