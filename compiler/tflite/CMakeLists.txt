heddle_mlir_library(heddle_tflite_import DEPS heddle_operators heddle_spmd_dialect heddle_litertlm)
file(GLOB operators CONFIGURE_DEPENDS operators/*.cc)
target_sources(heddle_tflite_import PRIVATE ${operators})

# FlexBuffers, which hold custom operators' options, are not header-only.
find_library(HEDDLE_FLATBUFFERS_LIBRARY NAMES libflatbuffers.a flatbuffers REQUIRED)
target_link_libraries(heddle_tflite_import PRIVATE ${HEDDLE_FLATBUFFERS_LIBRARY})
