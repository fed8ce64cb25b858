heddle_library(heddle_layout DEPS heddle_types)
