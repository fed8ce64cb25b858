heddle_mlir_library(heddle_constants DEPS heddle_graph)
# Their loops run over every weight, and are worth vectorizing.
set_source_files_properties(batch.cc evaluate.cc PROPERTIES
  COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
