heddle_library(heddle_flat DEPS heddle_core)
