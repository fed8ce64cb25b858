// Turns a program for one example into one for a batch of them.
//
// A batched value has the batch as a new first dimension. What depends on no batched value stays
// as it is and is computed once, so a product with shared weights only gains rows. Examples may
// take different branches and loop for different times. A check fails if it would for any of them.
#pragma once

#include "compiler/dialects/graph/builder.h"
#include "core/base/status.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace heddle::batching {

struct Batch {
  Expr extent;
  /// Which arguments have the batch.
  llvm::ArrayRef<bool> arguments;
  /// The number by which collectives name it (graph/marks.h), if they can.
  std::optional<int64_t> axis;
};

/// Builds what `block` does for each example, and gives the operands of its terminator, each with
/// the batch. All the examples share the values that it takes from around it.
Result<llvm::SmallVector<mlir::Value>> batchBlock(graph::Builder& b, mlir::Block& block,
                                                  mlir::ValueRange arguments, const Batch& batch);

/// Gives the chosen arguments of `function`, and all its results, the batch. `extent` may be a
/// symbol that the function does not use yet. After a failure the function is unchanged.
Status batchFunction(mlir::func::FuncOp function, llvm::ArrayRef<bool> isBatched,
                     const Expr& extent);

}  // namespace heddle::batching
