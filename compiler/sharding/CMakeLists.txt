heddle_mlir_library(heddle_sharding DEPS heddle_constants heddle_nests)
heddle_tablegen(heddle_sharding splittable.td
  splittable.h.inc=-gen-op-interface-decls splittable.cc.inc=-gen-op-interface-defs)
