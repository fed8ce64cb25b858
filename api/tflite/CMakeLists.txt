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

# What C++ programs and the Go binding name when they link. These are scripts for the linker, so
# that none is ever loaded in place of another project's library.
foreach(name IN ITEMS tensorflowlite tensorflow-lite tensorflowlite-delegate_xnnpack XNNPACK)
  set(script ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/lib${name}.a)
  file(CONFIGURE OUTPUT ${script} CONTENT "INPUT(-ltensorflowlite_c)\n")
  install(FILES ${script} TYPE LIB COMPONENT headers)
endforeach()
