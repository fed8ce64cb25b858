// The regions of flat::Op::kTransform.
#pragma once

#include "compiler/dialects/graph/builder.h"
#include "core/flat/function.h"

namespace heddle::flat {

/// Leaves the builder inside the region, and gives its arguments, which have these `types`.
llvm::SmallVector<mlir::Value> beginTransform(graph::Builder& b, mlir::ValueRange operands,
                                              mlir::TypeRange types);
/// Transforms the region that the builder is in, which `opener` began, and leaves it.
Result<llvm::SmallVector<mlir::Value>> endTransform(graph::Builder& b, const Node& opener,
                                                    mlir::ValueRange results);

}  // namespace heddle::flat
