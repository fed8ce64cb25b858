heddle_library(heddle_plugins DEPS heddle_core heddle_devices ${CMAKE_DL_LIBS})
