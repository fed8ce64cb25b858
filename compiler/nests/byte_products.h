// Products of integers, on instructions that multiply bytes.
#pragma once

#include "compiler/dialects/graph/builder.h"

namespace heddle::graph {

/// Whether the elements are integers that provably take at most 256 neighbouring values.
bool fitsBytes(mlir::Value tensor);
/// Whether they need no offset to be signed bytes.
bool fitsSignedBytes(mlir::Value tensor);

/// A contraction or dense convolution with `i32` sums, whose two sides fit bytes.
struct ByteProduct {
  mlir::Value input;
  /// [batch..., taps..., C, N]. The taps must be static.
  mlir::Value weights;
  llvm::ArrayRef<Expr> shape;
  llvm::ArrayRef<int64_t> strides, dilations;
  /// How the instruction reads the input's bytes. Those of the weights are signed.
  bool unsignedInput = false;

  /// Shifts each side into a byte, has `multiply` sum their products, and makes up for the shifts.
  mlir::Value build(Builder& builder,
                    llvm::function_ref<mlir::Value(mlir::Value, mlir::Value)> multiply) const;
};

}  // namespace heddle::graph
