heddle_library(heddle_plugins DEPS heddle_calls heddle_devices ${CMAKE_DL_LIBS})
