heddle_library(heddle_calls DEPS heddle_vm)
heddle_link_system(heddle_calls farmhash)
