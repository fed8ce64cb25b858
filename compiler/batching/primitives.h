// How one primitive takes a batch.
#pragma once

#include "compiler/dialects/graph/builder.h"
#include "core/base/status.h"

namespace heddle::batching {

struct Operand {
  mlir::Value value;
  bool isBatched = false;
};

mlir::Type batchedType(mlir::Type tensor, const Expr& extent);
/// With the batch in front, which repeats it if it had none.
mlir::Value withBatch(graph::Builder& b, Operand operand, const Expr& extent);
/// Moves one dimension, and keeps the others in order.
mlir::Value moveAxis(graph::Builder& b, mlir::Value tensor, int64_t from, int64_t to);

/// What `op` gives for each example of `operands`, of which at least one is batched.
Result<mlir::Value> batchPrimitive(graph::Builder& b, graph::Primitive op,
                                   llvm::ArrayRef<Operand> operands, const Expr& extent);

}  // namespace heddle::batching
