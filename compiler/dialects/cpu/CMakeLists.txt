heddle_mlir_library(heddle_cpu_dialect DEPS heddle_graph)
heddle_tablegen(heddle_cpu_dialect ops.td
  "dialect.h.inc=-gen-dialect-decls -dialect=cpu" "dialect.cc.inc=-gen-dialect-defs -dialect=cpu"
  ops.h.inc=-gen-op-decls ops.cc.inc=-gen-op-defs)
