file(GLOB sources CONFIGURE_DEPENDS *.cc)
heddle_plugin(heddle_onnx_provider ${sources})
target_link_libraries(heddle_onnx_provider PRIVATE heddle_onnx_file heddle_onnx_runner)
target_compile_definitions(heddle_onnx_provider PRIVATE HEDDLE_VERSION="${PROJECT_VERSION}")
# It is never unloaded, since handlers for fork and thread exit point into it.
target_link_options(heddle_onnx_provider PRIVATE LINKER:--exclude-libs,ALL,-z,nodelete)
install(TARGETS heddle_onnx_provider DESTINATION lib COMPONENT onnx)
