heddle_library(heddle_types DEPS heddle_base)
