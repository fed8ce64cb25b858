// Emits what surrounds a stage's anchor: computing its operands' elements, and its epilogue.
#pragma once

#include "compiler/cpu/vector/map_emitter.h"
#include "compiler/cpu/vector/memory.h"
#include "compiler/nests/stage.h"

namespace heddle::cpu {

using graph::Access;
using graph::Stage;

/// Positions may use the lane variable, and then stand for `lanes` elements.
class StageEmitter {
 public:
  /// `buffers` holds the fusion's operands and results.
  StageEmitter(CodeBuilder& code, graph::FusionOp fusion,
               const llvm::DenseMap<mlir::Value, Buffer>& buffers);

  CodeBuilder& code() const { return code_; }
  const Stage& stage() const { return stage_; }
  /// Of an argument or a yielded value.
  const Buffer& buffer(mlir::Value tensor) const { return buffers_.at(tensor); }
  Expr offsetOf(const Access& access) const {
    return buffer(access.tensor).offsetOf(access.position);
  }
  /// Roughly how many instructions these take together.
  double costOf(llvm::ArrayRef<Access> accesses, int64_t lanes) const;

  /// Computes elements of an argument, or of what is inlined on top of the arguments.
  Scalar read(mlir::Value tensor, llvm::ArrayRef<Expr> position, int64_t lanes);
  /// Runs a scalar function, such as a map's body, on vectors.
  Scalar apply(mlir::Region& function, llvm::ArrayRef<mlir::Value> arguments);

  /// What a reduction's accumulator starts from. For a sum that the epilogue goes on to add a bias
  /// to, it is that bias, which `finish` then leaves out.
  Scalar start(llvm::ArrayRef<Expr> position, int64_t lanes);
  /// Runs the epilogue on the source's elements, and stores the results.
  void finish(llvm::ArrayRef<Expr> position, int64_t lanes, mlir::Value elements);

 private:
  mlir::Value compute(mlir::Value tensor, llvm::ArrayRef<Expr> position, int64_t lanes);
  mlir::Value gather(graph::GatherOp op, llvm::ArrayRef<Expr> position, int64_t lanes);
  mlir::Value iota(graph::IotaOp op, llvm::ArrayRef<Expr> position, int64_t lanes);
  void findBias();

  CodeBuilder& code_;
  Stage stage_;
  MapEmitter maps_;
  llvm::DenseMap<mlir::Value, Buffer> buffers_;
  mlir::Value bias_;
  mlir::Operation* biasAddition_ = nullptr;
};

}  // namespace heddle::cpu
