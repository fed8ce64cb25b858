heddle_mlir_library(heddle_pipeline DEPS heddle_sharding heddle_cpu_pack heddle_cpu_lower
                    heddle_gpu_kernels)
