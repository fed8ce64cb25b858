# A project outside the tree, which the tests build against an installed Heddle.
cmake_minimum_required(VERSION 3.25)
project(consumer C CXX)

find_package(heddle 0.1 REQUIRED)
add_executable(classify classify.c)
target_link_libraries(classify PRIVATE heddle::tflite)
add_executable(total total.cc)
target_link_libraries(total PRIVATE heddle::tensor)
