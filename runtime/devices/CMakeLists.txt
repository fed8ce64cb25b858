heddle_library(heddle_devices DEPS heddle_tasks ${CMAKE_DL_LIBS})
