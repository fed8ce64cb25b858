// Finds the tiles that are successive contents of one buffer of tensor memory.
#pragma once

#include "compiler/gpu/specialize/partition.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"

namespace heddle::gpu {

/// Results of products, and the values of loops and branches that pass them along. No two are live
/// at once.
class Accumulator {
 public:
  /// How a value gets its contents from an operand.
  enum class Entry : uint8_t {
    kKept,     ///< They are in the buffer already.
    kReset,    ///< They are zeros, so the next product overwrites the buffer.
    kWritten,  ///< The user computes and writes them.
  };

  /// Those of the products in the mma partition.
  static llvm::SmallVector<Accumulator, 0> find(mlir::func::FuncOp kernel);

  mlir::Type type() const { return values_.front().getType(); }
  llvm::ArrayRef<mlir::Value> values() const { return values_.getArrayRef(); }
  const llvm::MapVector<mlir::OpOperand*, Entry>& entries() const { return entries_; }
  /// For each value that the user needs, the op before which it reads the buffer.
  const llvm::MapVector<mlir::Value, mlir::Operation*>& reads() const { return reads_; }

  /// The op's result that is one of the values, or null.
  mlir::Value resultOf(mlir::Operation* op) const;
  /// Whether a value is made or read inside `op`'s regions.
  bool isActiveIn(mlir::Operation* op) const;
  /// Whether the user reads or writes the buffer inside `op`'s regions.
  bool isVisitedIn(mlir::Operation* op) const;
  bool isKept(mlir::OpOperand& use) const;
  /// Whether `value` may stand for zeros that no product has written yet.
  bool mayBeReset(mlir::Value value) const;
  /// Whether every read is the end of a sum, so that the next sum can start in another buffer.
  bool canAlternate() const;

 private:
  Accumulator(llvm::ArrayRef<mlir::Value> values, const llvm::DenseSet<mlir::OpOperand*>& kept);

  bool isWritten() const;
  bool canShareWith(const Accumulator& other) const;
  /// Checks that each value is in the buffer when it is needed, and moves reads up where not.
  bool schedule(mlir::Block& block, mlir::Value& held);
  bool enter(mlir::OpOperand& use, mlir::Value held) const;

  llvm::SetVector<mlir::Value> values_;
  llvm::MapVector<mlir::OpOperand*, Entry> entries_;
  llvm::MapVector<mlir::Value, mlir::Operation*> reads_;
};

}  // namespace heddle::gpu
