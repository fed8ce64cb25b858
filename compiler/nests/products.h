// What every back end does to contractions and convolutions before it lays them out.
#pragma once

#include "compiler/dialects/graph/builder.h"

namespace heddle::graph {

/// Replaces each product that is not folded by what `rewrite` gives, unless that is null.
void replaceProducts(mlir::Operation* root,
                     llvm::function_ref<mlir::Value(mlir::Operation*)> rewrite);

/// What lies under the views that give `tensor`.
mlir::Value beneathViews(mlir::Value tensor);
/// What lies under views and the maps that decode it, which read it as their first operand.
mlir::Value beneathDecoding(mlir::Value weights);
/// The same views as `tensor` has, of `source` instead.
mlir::Value replayViews(Builder& builder, mlir::Value tensor, mlir::Value source);
/// The offset, in what lies under its views, of the element at `position`.
Expr offsetBeneathViews(mlir::Value tensor, Coordinates position);

/// Converts what lies under the views and pads of `tensor`. There the conversion joins the kernel
/// that produces it, and the views stay free.
mlir::Value convertUnderViews(Builder& builder, mlir::Value tensor,
                              llvm::function_ref<mlir::Value(mlir::Value)> convert,
                              llvm::function_ref<mlir::TypedAttr(mlir::TypedAttr)> convertFill);

/// The narrower floats of which `tensor` holds exact copies, or else `tensor` itself.
mlir::Value beforeWidening(Builder& builder, mlir::Value tensor);

/// Whether the views that give `tensor` move at all along `axis`.
bool variesAlong(mlir::Value tensor, int64_t axis);
/// The length of the aligned runs along `axis` in which those views repeat one element. It divides
/// the axis, and is 1 for one of symbolic size.
int64_t repeatAlong(mlir::Value tensor, int64_t axis);

/// Cuts `axis` into equal `parts`, which a new first dimension counts.
mlir::Value partsFirst(Builder& builder, mlir::Value tensor, int64_t axis, int64_t parts);

/// Builds a dense convolution with the given result shape, or gives null.
using DenseConv = llvm::function_ref<mlir::Value(mlir::Value input, mlir::Value filter,
                                                 llvm::ArrayRef<Expr> shape)>;

/// The result of `op`, from one call of `dense` in which any groups are a first, batch dimension.
mlir::Value convolveByGroups(Builder& builder, ConvOp op, DenseConv dense);

}  // namespace heddle::graph
