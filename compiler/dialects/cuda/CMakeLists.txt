heddle_mlir_library(heddle_cuda_dialect DEPS heddle_graph)
heddle_tablegen(heddle_cuda_dialect ops.td
  "dialect.h.inc=-gen-dialect-decls -dialect=cuda" "dialect.cc.inc=-gen-dialect-defs -dialect=cuda"
  ops.h.inc=-gen-op-decls ops.cc.inc=-gen-op-defs)
