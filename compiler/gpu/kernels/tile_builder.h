// Builds a tile kernel's body from index expressions.
#pragma once

#include <array>
#include <optional>

#include "compiler/nests/index_builder.h"

namespace heddle::gpu {

using graph::Scalar;

/// Every tile has two axes. A value that is the same along one has a size of 1 there, and one that
/// is the same everywhere may be a plain scalar.
using TileShape = std::array<int64_t, 2>;
enum TileAxis : uint8_t { kRows, kColumns };

/// A variable may stand for a tile of indices, and then so does each expression that uses it. Such
/// a variable knows which of its lanes are valid, and loads skip the others.
class TileBuilder : public graph::IndexBuilder {
 public:
  /// `entry` has the pointers as arguments, and gains one for each symbol that is used.
  TileBuilder(mlir::MLIRContext* context, mlir::Block* entry, unsigned indexBits);

  /// The number of this block, in a grid of one block for each unit.
  Expr blockUnit(const Expr& units);
  /// Runs `body` for each unit that falls to this block, in a grid of any size.
  mlir::Operation* gridLoop(const Expr& units, llvm::function_ref<void(const Expr&)> body);

  /// The `count` indices from `start` on, along an axis. Those below `limit` are valid, and the
  /// first must be.
  Expr span(TileAxis axis, const Expr& start, int64_t count, const Expr& limit);
  /// A variable for indices that lie in `range` wherever `mask`, if there is one, is set.
  Expr bindWhere(mlir::Value indices, Interval range, mlir::Value mask);
  /// Where all the variables of `expr` are valid; null if that is everywhere.
  mlir::Value maskOf(const Expr& expr);
  /// Either mask may be null.
  mlir::Value both(mlir::Value a, mlir::Value b);
  /// Confines the loads that `build` makes to `mask`.
  void guarded(mlir::Value mask, llvm::function_ref<void()> build);

  Scalar constant(mlir::TypedAttr element, TileShape shape);
  Scalar constant(mlir::TypedAttr element);
  Scalar spread(mlir::Value value, TileShape shape);
  /// Spreads the values to the smallest shape that they all reach.
  llvm::SmallVector<Scalar> alignAll(llvm::ArrayRef<mlir::Value> values);
  std::pair<Scalar, Scalar> align(Scalar a, Scalar b) override;
  /// `value` where `mask` is set or null, and `other` elsewhere.
  Scalar where(mlir::Value mask, Scalar value, Scalar other);
  /// Combines after aligning.
  Scalar combine(graph::Combiner combiner, Scalar a, Scalar b);
  /// `a * b + c` after aligning. Floats are rounded once.
  Scalar multiplyAdd(Scalar a, Scalar b, Scalar c);

  /// Invalid lanes read 0.
  Scalar load(mlir::Value pointer, const Expr& offset);
  void store(mlir::Value pointer, const Expr& offset, Scalar value, mlir::Value mask);
  /// The axis stays, with a size of 1.
  Scalar reduce(Scalar tile, TileAxis axis, graph::Combiner combiner);
  /// Adds up each run of `length` neighbours in a row.
  Scalar sumRuns(Scalar tile, int64_t length);
  /// A plain scalar.
  Scalar any(Scalar mask);
  Scalar scan(Scalar tile, TileAxis axis, graph::Combiner combiner);
  Scalar transpose(Scalar tile);
  /// `accumulator + a * b`, on tensor cores.
  Scalar dot(Scalar a, Scalar b, Scalar accumulator, bool allowTf32);
  /// The product of two tiles of f32, from their planes.
  Scalar dotOfPlanes(llvm::ArrayRef<Scalar> a, llvm::ArrayRef<Scalar> b);

 private:
  mlir::Value fetchSymbol(int32_t position) override;

  llvm::DenseMap<int, mlir::Value> masks_;  ///< By variable.
  mlir::Value guard_;
};

TileShape shapeOfTile(mlir::Value value);
/// The smallest power of two that covers `extent`, or `most` if that is less or unknown.
int64_t coveringSize(const Expr& extent, int64_t most);

}  // namespace heddle::gpu
