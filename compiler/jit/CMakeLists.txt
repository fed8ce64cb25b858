heddle_mlir_library(heddle_jit DEPS heddle_graph)
target_compile_definitions(heddle_jit PRIVATE HEDDLE_MLIR_LIBRARY_DIR="${LLVM_LIBRARY_DIR}")
