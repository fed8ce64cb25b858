heddle_mlir_library(heddle_spmd_dialect DEPS heddle_graph)
heddle_tablegen(heddle_spmd_dialect ops.td
  "dialect.h.inc=-gen-dialect-decls -dialect=spmd" "dialect.cc.inc=-gen-dialect-defs -dialect=spmd"
  "attributes.h.inc=-gen-attrdef-decls -attrdefs-dialect=spmd"
  "attributes.cc.inc=-gen-attrdef-defs -attrdefs-dialect=spmd"
  ops.h.inc=-gen-op-decls ops.cc.inc=-gen-op-defs)
