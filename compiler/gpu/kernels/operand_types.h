// Brings the operands of a product to the types that tensor cores multiply.
#pragma once

#include <optional>

#include "compiler/dialects/graph/builder.h"
#include "core/precision.h"

namespace heddle::gpu {

/// Narrows `f32` elements if `precision` allows 16 bits.
mlir::Value narrowFloats(graph::Builder& builder, mlir::Value tensor, Precision precision);

/// Integers as signed bytes, to each of which `offset` is to be added.
struct Bytes8 {
  mlir::Value bytes;
  int64_t offset = 0;
};

/// Whether the elements provably take at most 256 neighbouring values.
bool fitsBytes(mlir::Value tensor);
Bytes8 toBytes(graph::Builder& builder, mlir::Value tensor);

}  // namespace heddle::gpu
