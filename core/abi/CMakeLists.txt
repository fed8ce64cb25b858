add_library(heddle_abi INTERFACE)
