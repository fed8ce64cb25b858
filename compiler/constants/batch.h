// Scalar arithmetic on many elements at a time, for folding.
#pragma once

#include <vector>

#include "compiler/dialects/graph/dialect.h"

namespace heddle::graph {

/// Elements of one type in their widest form. Only the vector that suits the type is used, and
/// integers are sign-extended, so a true `i1` is -1.
struct Batch {
  std::vector<int64_t> integers;
  std::vector<double> reals;
};

void loadBatch(mlir::Type element, const char* bytes, size_t count, Batch& batch);
void storeBatch(mlir::Type element, const Batch& batch, char* bytes);
void fillBatch(mlir::TypedAttr element, size_t count, Batch& batch);

/// Whether `applyMap` knows every operation in the body.
bool canApply(MapOp map);
/// Computes `count` elements of the result from as many of each operand, on this thread.
void applyMap(MapOp map, llvm::ArrayRef<const char*> operands, size_t count, char* result);

}  // namespace heddle::graph
