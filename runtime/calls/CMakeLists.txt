heddle_library(heddle_calls DEPS heddle_core)
heddle_link_system(heddle_calls farmhash)
