heddle_library(heddle_devices DEPS heddle_tasks ${CMAKE_DL_LIBS})
file(GLOB cuda_sources CONFIGURE_DEPENDS cuda/*.cc)
target_sources(heddle_devices PRIVATE ${cuda_sources})
