// The part of a program that some ops need: their operands, and the control flow around them.
#pragma once

#include "llvm/ADT/DenseSet.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/IRMapping.h"

namespace heddle::gpu {

/// Sees through scf.for and scf.if, and so keeps only the carried values that matter. Any other op
/// with regions is kept or dropped whole.
class Slice {
 public:
  /// Values from outside `scope` are taken as given.
  explicit Slice(mlir::Block& scope) : scope_(scope) {}

  void add(mlir::Operation* op);
  void add(mlir::Value value);
  /// Adds the ops that `isWanted` picks among those that must run even if nothing uses them.
  void addEffects(llvm::function_ref<bool(mlir::Operation*)> isWanted);
  bool contains(mlir::Operation* op) const { return ops_.contains(op); }
  const llvm::DenseSet<mlir::Operation*>& ops() const { return ops_; }

  /// Copies the slice, without the scope's terminator.
  void clone(mlir::OpBuilder& builder, mlir::IRMapping& mapping) const;

 private:
  void clone(mlir::Block& block, mlir::OpBuilder& builder, mlir::IRMapping& mapping) const;
  void cloneControl(mlir::Operation* op, mlir::OpBuilder& builder, mlir::IRMapping& mapping) const;
  void drain();
  void visit(mlir::Value value);
  void visit(mlir::Operation* op);

  mlir::Block& scope_;
  llvm::DenseSet<mlir::Operation*> ops_;
  llvm::DenseSet<mlir::Value> values_;
  llvm::SmallVector<mlir::Value> pending_;
};

/// For a value that scf.for or scf.if passes along, all that can arrive there. Otherwise empty.
llvm::SmallVector<mlir::OpOperand*, 2> incomingOf(mlir::Value value);

/// The bounds of an scf.for or the condition of an scf.if.
mlir::OperandRange controlOperandsOf(mlir::Operation* op);

/// The op that a value is a result or a block argument of.
mlir::Operation* ownerOf(mlir::Value value);

}  // namespace heddle::gpu
