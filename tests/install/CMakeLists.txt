# The tests build these against an installed Heddle. Here they only get flags, for clang-tidy.
add_library(consumer OBJECT EXCLUDE_FROM_ALL consumer/classify.c consumer/total.cc)
target_link_libraries(consumer PRIVATE heddle_tensor heddle_tflite_headers)
