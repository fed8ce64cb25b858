heddle_library(heddle_instance DEPS heddle_vm)
