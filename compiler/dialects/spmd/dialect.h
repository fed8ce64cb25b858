// The spmd dialect. ops.td defines and documents its operations.
#pragma once

#include "compiler/dialects/graph/dialect.h"
#include "core/sharding/layout.h"

namespace heddle {
inline llvm::hash_code hash_value(const Layout& layout) { return layout.hash(); }
}  // namespace heddle

// clang-format off
#include "compiler/dialects/spmd/dialect.h.inc"
#define GET_ATTRDEF_CLASSES
#include "compiler/dialects/spmd/attributes.h.inc"
#define GET_OP_CLASSES
#include "compiler/dialects/spmd/ops.h.inc"
// clang-format on

namespace heddle::spmd {

/// A LayoutAttr, on an argument, a result or a variable.
inline constexpr llvm::StringLiteral kLayoutAttr = "spmd.layout";

// What sharding leaves for the emitter.
/// On a port or variable: the type of the whole tensor.
inline constexpr llvm::StringLiteral kWholeAttr = "spmd.whole";
/// On a variable: the first value of the whole tensor.
inline constexpr llvm::StringLiteral kInitialAttr = "spmd.initial";
/// On a function: a layout of rank 0 that names the mesh whose devices run it.
inline constexpr llvm::StringLiteral kMeshAttr = "spmd.mesh";
/// On a function: the multiply-adds of one device, if they are static.
inline constexpr llvm::StringLiteral kMacsAttr = "spmd.macs";

/// `input` in that layout.
inline mlir::Value reshard(mlir::ImplicitLocOpBuilder& builder, mlir::Value input,
                           const Layout& layout) {
  return ReshardOp::create(builder, input.getType(), input,
                           LayoutAttr::get(builder.getContext(), layout), mlir::UnitAttr());
}

}  // namespace heddle::spmd
