add_executable(heddle-opt main.cc)
target_link_libraries(heddle-opt PUBLIC heddle_batching heddle_gpu_lower heddle_pipeline)
heddle_use_mlir(heddle-opt)
