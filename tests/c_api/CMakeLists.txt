# These tests compile models, so a build without the compiler runs them only if it is lent one.
if(TARGET heddle-compile OR DEFINED ENV{HEDDLE_COMPILER})
  find_library(HEDDLE_FLATBUFFERS flatbuffers REQUIRED)
  heddle_tests(DEPS tensorflowlite_c heddle_tflite_headers ${HEDDLE_FLATBUFFERS})
  set_source_files_properties(fixture.cc PROPERTIES
    COMPILE_DEFINITIONS SCHEMA_PATH="${PROJECT_SOURCE_DIR}/core/tflite/schema.fbs")
endif()
if(TARGET heddle-compile)
  add_dependencies(c_api_test heddle-compile)
endif()
