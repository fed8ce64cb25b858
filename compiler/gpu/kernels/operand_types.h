// Brings the operands of a product to the types that tensor cores multiply.
#pragma once

#include "compiler/dialects/graph/builder.h"
#include "core/types/precision.h"

namespace heddle::gpu {

/// Narrows `f32` elements if `precision` allows 16 bits.
mlir::Value narrowFloats(graph::Builder& builder, mlir::Value tensor, Precision precision);

}  // namespace heddle::gpu
