heddle_mlir_library(heddle_driver DEPS heddle_emit heddle_flat_import heddle_tflite_import heddle_pipeline
                    heddle_batching heddle_gpu_lower heddle_onnx_import)
