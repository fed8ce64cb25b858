// Emits what surrounds a stage's anchor: computing tiles of its operands, and its epilogue.
#pragma once

#include "compiler/gpu/kernels/tile_builder.h"
#include "compiler/nests/stage.h"

namespace heddle::gpu {

class StageEmitter {
 public:
  /// Stores an output in a way of its own, and tells whether it did.
  using Storer = llvm::function_ref<bool(mlir::Value output, Scalar tile)>;

  /// `pointers` holds the fusion's operands and results, but for those that pass from one stage of
  /// the kernel to another in registers.
  StageEmitter(TileBuilder& code, graph::FusionOp fusion,
               const llvm::DenseMap<mlir::Value, mlir::Value>& pointers)
      : code_(code), stage_(fusion), pointers_(pointers) {}

  TileBuilder& code() const { return code_; }
  const graph::Stage& stage() const { return stage_; }
  /// Of an argument or a yielded value.
  mlir::Value pointerTo(mlir::Value tensor) const { return pointers_.lookup(outside(tensor)); }

  /// Computes elements of an argument, or of what is inlined on top of the arguments.
  Scalar read(mlir::Value tensor, llvm::ArrayRef<Expr> position);
  /// Runs a scalar function on tiles.
  Scalar apply(mlir::Region& function, llvm::ArrayRef<mlir::Value> arguments);
  /// Runs the epilogue on the source's elements, and stores the results where `mask` is set.
  void finish(llvm::ArrayRef<Expr> position, mlir::Value mask, Scalar elements, Storer storer = {});

 private:
  mlir::Value outside(mlir::Value tensor) const;
  mlir::Value compute(graph::Primitive op, llvm::ArrayRef<Expr> position);
  mlir::Value gather(graph::GatherOp op, llvm::ArrayRef<Expr> position);

  TileBuilder& code_;
  graph::Stage stage_;
  const llvm::DenseMap<mlir::Value, mlir::Value>& pointers_;
};

/// The type in which sums of `element` are kept: `f32` for narrower floats.
mlir::Type accumulatorFor(mlir::Type element);

}  // namespace heddle::gpu
