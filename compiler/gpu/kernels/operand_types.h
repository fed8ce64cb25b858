// Brings the operands of a product to the types that tensor cores multiply.
#pragma once

#include "compiler/dialects/graph/builder.h"
#include "core/types/precision.h"

namespace heddle::gpu {

/// Narrows `f32` elements if `precision` allows 16 bits or fewer.
mlir::Value narrowFloats(graph::Builder& builder, mlir::Value tensor, Precision precision);

/// A tensor as `codes * scales`: e4m3, and the powers of two that fit its largest values to that.
struct ScaledCodes {
  /// Each scale serves all of `axes`. An element that is not finite becomes NaN, and no other does.
  static ScaledCodes of(graph::Builder& builder, mlir::Value tensor, llvm::ArrayRef<int64_t> axes);

  mlir::Value codes, scales;
};

}  // namespace heddle::gpu
