file(GLOB sources CONFIGURE_DEPENDS */*.cc)
add_library(heddle_operators STATIC ${sources})
target_link_libraries(heddle_operators PUBLIC heddle_constants heddle_operator_shapes)
heddle_use_mlir(heddle_operators)
