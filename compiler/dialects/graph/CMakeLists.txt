heddle_mlir_library(heddle_graph DEPS heddle_symbolic heddle_operator_shapes)
heddle_tablegen(heddle_graph ops.td
  dialect.h.inc=-gen-dialect-decls dialect.cc.inc=-gen-dialect-defs
  enums.h.inc=-gen-enum-decls enums.cc.inc=-gen-enum-defs
  "attributes.h.inc=-gen-attrdef-decls -attrdefs-dialect=graph"
  "attributes.cc.inc=-gen-attrdef-defs -attrdefs-dialect=graph"
  ops.h.inc=-gen-op-decls ops.cc.inc=-gen-op-defs)
heddle_tablegen(heddle_graph interfaces.td
  interfaces.h.inc=-gen-op-interface-decls interfaces.cc.inc=-gen-op-interface-defs)
