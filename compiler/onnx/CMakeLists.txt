find_program(HEDDLE_PROTOC protoc REQUIRED)
set(generated ${PROJECT_BINARY_DIR}/generated/compiler/onnx/model.pb)
add_custom_command(
  OUTPUT ${generated}.h ${generated}.cc
  COMMAND ${HEDDLE_PROTOC} -I${PROJECT_SOURCE_DIR} --cpp_out ${PROJECT_BINARY_DIR}/generated
          ${CMAKE_CURRENT_SOURCE_DIR}/model.proto
  DEPENDS model.proto)

heddle_mlir_library(heddle_onnx_import DEPS heddle_flat_import heddle_onnx_file heddle_spmd_dialect)
file(GLOB operators CONFIGURE_DEPENDS operators/*.cc)
target_sources(heddle_onnx_import PRIVATE ${operators} ${generated}.h ${generated}.cc)
heddle_link_system(heddle_onnx_import protobuf-lite)
