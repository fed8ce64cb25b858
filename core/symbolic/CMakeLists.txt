heddle_library(heddle_expr DEPS heddle_base)
