// What every back end does to contractions and convolutions before it lays them out.
#pragma once

#include "compiler/dialects/graph/builder.h"

namespace heddle::graph {

/// Replaces each product that is not folded by what `rewrite` gives, unless that is null.
void replaceProducts(mlir::Operation* root,
                     llvm::function_ref<mlir::Value(mlir::Operation*)> rewrite);

/// Converts what lies under the views and pads of `tensor`. There the conversion joins the kernel
/// that produces it, and the views stay free.
mlir::Value convertUnderViews(Builder& builder, mlir::Value tensor,
                              llvm::function_ref<mlir::Value(mlir::Value)> convert,
                              llvm::function_ref<mlir::TypedAttr(mlir::TypedAttr)> convertFill);

/// Cuts `axis` into equal `parts`, which a new first dimension counts.
mlir::Value partsFirst(Builder& builder, mlir::Value tensor, int64_t axis, int64_t parts);

/// Builds a dense convolution with the given result shape, or gives null.
using DenseConv = llvm::function_ref<mlir::Value(mlir::Value input, mlir::Value filter,
                                                 llvm::ArrayRef<Expr> shape)>;

/// The result of `op`, from one call of `dense` in which any groups are a first, batch dimension.
mlir::Value convolveByGroups(Builder& builder, ConvOp op, DenseConv dense);

}  // namespace heddle::graph
