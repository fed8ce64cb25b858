heddle_mlir_library(heddle_driver DEPS heddle_emit heddle_flat_import heddle_import heddle_pipeline
                    heddle_tile $<TARGET_NAME_IF_EXISTS:heddle_gpu_lower>)
set_source_files_properties(gpu_compilation.cc PROPERTIES
  COMPILE_DEFINITIONS HEDDLE_HAS_GPU_LOWERING=$<TARGET_EXISTS:heddle_gpu_lower>)
