include(headers.cmake)

heddle_library(heddle_tflite DEPS heddle_tflite_headers heddle_session)

file(GLOB c_api CONFIGURE_DEPENDS c/*.cc)
add_library(tensorflowlite_c SHARED ${c_api})
target_link_libraries(tensorflowlite_c PRIVATE heddle_tflite)
set_source_files_properties(c/model.cc PROPERTIES
  COMPILE_DEFINITIONS HEDDLE_VERSION="${PROJECT_VERSION}")
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/c/exports.map)
set_target_properties(tensorflowlite_c PROPERTIES LINK_DEPENDS ${exports})
# Its calls bind to itself, so that it can share a process with LiteRT. It is never unloaded, since
# handlers for fork and thread exit point into it.
target_link_options(tensorflowlite_c PRIVATE
  LINKER:--version-script=${exports},-Bsymbolic,-z,nodelete)

install(TARGETS tensorflowlite_c COMPONENT runtime)
