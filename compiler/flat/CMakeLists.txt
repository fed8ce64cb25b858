heddle_mlir_library(heddle_flat_import DEPS heddle_autodiff heddle_batching heddle_flat heddle_operators
                    heddle_spmd_dialect)
