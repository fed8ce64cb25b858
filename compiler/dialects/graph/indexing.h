// How a primitive's result depends on its operands.
#pragma once

#include "compiler/symbolic/shape.h"

namespace heddle::graph {

enum class FactorKind : uint8_t {
  kParallel,      ///< Each index reads its own part of the operands.
  kWindowed,      ///< Parallel, but neighbouring indices read overlapping parts: a halo.
  kReduced,       ///< Combined away.
  kUnsplittable,  ///< Needed whole, in an order or at places that only the primitive knows.
};

struct Factor {
  Expr size;
  FactorKind kind;
};

/// A primitive's iteration space. Factor `i` is the expression variable `i`. The first factors are
/// the result's dimensions, in order.
struct Indexing {
  /// Starts with one parallel factor for each dimension of the result.
  explicit Indexing(llvm::ArrayRef<Expr> resultShape);

  /// Adds a factor and gives its variable.
  Expr addFactor(const Expr& size, FactorKind kind);
  /// The coordinates that an operand is read at, given a value for each factor.
  Coordinates positionIn(size_t operand, llvm::ArrayRef<Expr> factorValues) const;

  llvm::SmallVector<Factor> factors;
  /// For each operand, its coordinates in terms of the factors. Those of a pad or concat can fall
  /// outside the operand, which then does not contribute.
  llvm::SmallVector<Coordinates, 2> operands;
};

}  // namespace heddle::graph
