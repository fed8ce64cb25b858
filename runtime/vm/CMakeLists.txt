heddle_library(heddle_vm DEPS heddle_devices)
