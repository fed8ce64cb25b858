// Reverse-mode differentiation of the graph dialect.
#pragma once

#include "compiler/dialects/graph/builder.h"
#include "core/base/status.h"

namespace heddle::autodiff {

/// A composite that gives its input back, as a value that no builder looks through, so that a
/// gradient can be asked for it.
inline constexpr llvm::StringLiteral kIdentity = "identity";
mlir::Value identity(graph::Builder& b, mlir::Value input);
/// A composite that gives its second input, and passes the gradient to its first.
inline constexpr llvm::StringLiteral kStraightThrough = "straight_through";
/// A composite whose gradient computes its body again, so that nothing within it is kept.
inline constexpr llvm::StringLiteral kRecompute = "recompute";
/// A composite whose first inputs, as many as graph::kBatchedAlike says, get their cotangents from
/// the kPullback in its body. That one's first inputs stand for the cotangents of the results.
inline constexpr llvm::StringLiteral kCustom = "custom";
inline constexpr llvm::StringLiteral kPullback = "pullback";
/// A composite that gives its first input, which stems from the others through quantization. It is
/// an error if they need a gradient.
inline constexpr llvm::StringLiteral kQuantized = "quantized";

/// On an `scf.while`, an upper bound for the number of times that its body runs.
inline constexpr llvm::StringLiteral kMostIterations = "heddle.most_iterations";

/// Attaches the rules to their operations, which must be loaded. Calling it again does nothing.
void attachRules(mlir::MLIRContext& context);

/// One function's differentiations share this.
struct Session {
  graph::Builder& builder;
  /// The first symbol that the function does not use. A loop without a bound takes one.
  int nextSymbol = 0;
  /// The first operation that could not be differentiated.
  Status status;
  /// Keeps the gradients linear in the cotangents, so that a second sweep can transpose them.
  bool isLinear = false;
  int64_t recomputations = 0;
};

/// The operands of `op`, and what its regions take from around it.
llvm::SmallVector<mlir::Value> valuesReadBy(mlir::Operation* op);
/// Copies the operations of `block` to the builder. Gives the operands of its terminator.
llvm::SmallVector<mlir::Value> cloneBody(graph::Builder& b, mlir::Block& block,
                                         mlir::ValueRange arguments);

/// Builds the gradients of the sum of `output * cotangent` for `inputs`, at the end of the
/// builder's block, through that block's operations.
llvm::SmallVector<mlir::Value> differentiate(Session& session, mlir::Value output,
                                             mlir::Value cotangent, mlir::ValueRange inputs);

}  // namespace heddle::autodiff
