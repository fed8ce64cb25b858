heddle_mlir_library(heddle_tile DEPS heddle_mlir)
heddle_tablegen(heddle_tile base.td
  dialect.h.inc=-gen-dialect-decls dialect.cc.inc=-gen-dialect-defs
  "types.h.inc=-gen-typedef-decls -typedefs-dialect=tile"
  "types.cc.inc=-gen-typedef-defs -typedefs-dialect=tile"
  "attributes.h.inc=-gen-attrdef-decls -attrdefs-dialect=tile"
  "attributes.cc.inc=-gen-attrdef-defs -attrdefs-dialect=tile")
heddle_tablegen(heddle_tile ops.td ops.h.inc=-gen-op-decls ops.cc.inc=-gen-op-defs)
heddle_tablegen(heddle_tile async.td async.h.inc=-gen-op-decls async.cc.inc=-gen-op-defs)
