heddle_library(heddle_calls DEPS heddle_vm)
