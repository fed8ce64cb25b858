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
};

/// Builds the gradients of the sum of `output * cotangent` for `inputs`, at the end of the
/// builder's block, through that block's operations.
llvm::SmallVector<mlir::Value> differentiate(Session& session, mlir::Value output,
                                             mlir::Value cotangent, mlir::ValueRange inputs);

}  // namespace heddle::autodiff
