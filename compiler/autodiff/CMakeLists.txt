heddle_mlir_library(heddle_autodiff DEPS heddle_operators heddle_spmd_dialect)
heddle_tablegen(heddle_autodiff differentiable.td
  differentiable.h.inc=-gen-op-interface-decls differentiable.cc.inc=-gen-op-interface-defs)
