// Turns the block of a tensor that a device has into the one that it wants.
#pragma once

#include "compiler/sharding/layouts.h"

namespace heddle::sharding {

/// The box of a tensor that each device wants. It may overlap its neighbours' or leave the tensor.
struct Window {
  /// Blocks of the least equal size, as ports and variables have.
  static Window blocksOf(const Layout& layout, llvm::ArrayRef<Expr> shape);
  Extents lengths() const;

  /// Has no axis of size 1.
  Layout layout;
  llvm::SmallVector<BlockRange, 4> ranges;
  /// What lies outside the tensor, along the dimensions that are `filled`. Elsewhere, anything.
  mlir::TypedAttr fill;
  llvm::SmallVector<bool, 4> filled;

  bool operator==(const Window&) const = default;
};

/// The block that each device has. It may be larger than the least: after a reshape, say.
struct Piece {
  mlir::Value block;
  /// Has no axis of size 1.
  Layout layout;
  Extents whole;
  graph::Combiner combiner = graph::Combiner::Add;  ///< Of the pending axes.
};

class BlockBuilder {
 public:
  /// `device` is the position in `mesh` of the device that the code is for.
  BlockBuilder(graph::Builder& builder, Mesh mesh, Expr device)
      : b_(builder), mesh_(std::move(mesh)), device_(std::move(device)) {}

  /// The device's index in its group along `axes`.
  Expr indexAlong(const Layout::Axes& axes) const;
  /// The device's part of a factor that `axes` split into blocks of `extent`.
  BlockTask::Part partOf(const Layout::Axes& axes, const Expr& extent) const;

  /// The window, by slicing and padding where each device has it already, or else by a collective.
  mlir::Value convert(const Piece& piece, const Window& window);
  /// Puts the window's fill outside a tensor of shape `whole`, in a block that is that window.
  mlir::Value mask(mlir::Value block, const Window& window, llvm::ArrayRef<Expr> whole);
  /// Makes equal blocks a pending sum along `axes`, of which only the first is not zeros.
  mlir::Value toAddend(mlir::Value block, const Layout::Axes& axes);

  /// The two halves of a move between meshes. Blocks are of the least size.
  void send(mlir::Value block, const Layout& from, const Layout& to, llvm::ArrayRef<Expr> whole,
            int64_t step);
  mlir::Value receive(mlir::Type whole, const Layout& from, const Layout& to, int64_t step);

  /// Every collective so far.
  llvm::ArrayRef<spmd::CollectiveOp> collectives() const { return collectives_; }

 private:
  /// Null if some device lacks part of its window.
  mlir::Value convertLocally(const Piece& piece, const Window& window);
  /// The lowest and the highest index, plus 1, that any device wants along a dimension.
  std::pair<Expr, Expr> boundsOf(const Window& window, size_t dim) const;
  /// Whether each index of a range lies in [0, size).
  mlir::Value insideOf(const Layout::Axes& axes, const BlockRange& range, const Expr& size);
  mlir::Value keepWhere(mlir::Value block, mlir::Value keep, mlir::TypedAttr otherwise);
  spmd::CollectiveOp exchange(const Piece& piece, llvm::ArrayRef<Expr> blocks, mlir::Type element,
                              const Window& window, std::optional<int64_t> step);

  graph::Builder& b_;
  Mesh mesh_;
  Expr device_;
  llvm::SmallVector<spmd::CollectiveOp> collectives_;
};

}  // namespace heddle::sharding
