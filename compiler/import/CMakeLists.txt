heddle_mlir_library(heddle_import DEPS heddle_constants heddle_graph heddle_tflite_model)
file(GLOB operators CONFIGURE_DEPENDS operators/*.cc)
target_sources(heddle_import PRIVATE ${operators})
