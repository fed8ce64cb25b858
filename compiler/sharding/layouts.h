// Where a planned function keeps its layouts.
#pragma once

#include "compiler/dialects/spmd/dialect.h"
#include "compiler/sharding/splitting.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace heddle::sharding {

/// On a primitive: a layout with an entry for each of its factors. Pending axes mean that it runs
/// on the addends of sums. A primitive without one depends on no argument or state, and is computed
/// in whatever layout each reader wants.
inline constexpr llvm::StringLiteral kSplitAttr = "spmd.split";
/// On `scf`, a read or a write: the layouts of what it carries. A loop lists its initial values and
/// then its results. A unit attribute stands for a tensor that is whole on every mesh.
inline constexpr llvm::StringLiteral kCarriedAttr = "spmd.carried";
/// On a result: its layout was not given.
inline constexpr llvm::StringLiteral kInferredAttr = "spmd.inferred";
/// On an operation of a pipeline, before planning: a layout of rank 0 on the mesh of its stage.
inline constexpr llvm::StringLiteral kStageAttr = "spmd.stage";

/// The layouts of a primitive's tensors, given its split.
Layout resultLayout(mlir::Operation* op, const Layout& split);
Layout operandLayout(mlir::Operation* op, const Splitting& splitting, const Layout& split,
                     size_t operand);

/// The layout that a value is made in. Nothing if every device can have any part of it at no cost.
std::optional<Layout> layoutOf(mlir::Value value);
/// The layout that an operation takes its operand in. Nothing if it wants the whole on every mesh.
std::optional<Layout> layoutFor(mlir::OpOperand& use);

/// The layout without its axes of size 1, which split nothing.
Layout effective(Layout layout);
bool usesAxis(const Layout& layout, int axis);

/// Visits the operations of a function in order, but not those inside maps.
void forEachOperation(mlir::func::FuncOp function,
                      llvm::function_ref<void(mlir::Operation*)> visit);
/// The tensors that depend on no argument, state or reshard: weights, and what is made of them.
llvm::DenseSet<mlir::Value> findConstants(mlir::func::FuncOp function);

inline bool isTensor(mlir::Value value) {
  return llvm::isa<mlir::RankedTensorType>(value.getType());
}

}  // namespace heddle::sharding
