// Rings of buffers between partitions, and the passing of tiles through them.
#pragma once

#include "compiler/gpu/specialize/partition.h"
#include "compiler/gpu/specialize/variables.h"

namespace heddle::gpu {

/// Each slot has a `ready` barrier, which its producer signals, and an `empty` one for its
/// consumers. One cursor serves both sides, since the split gives each partition its own copy.
class Ring {
 public:
  struct Plan {
    llvm::SmallVector<tile::BufferType> tiles;
    int64_t slots = 1;
    Partition producer = Partition::kLoad;
    int64_t readyArrivals = 0;
    int64_t emptyArrivals = 0;
    bool isAcrossCluster = false;
  };
  struct Cursor {
    mlir::Value index;
    mlir::Value phase;
  };

  /// Also has the producer wait, at the kernel's end, until every slot is free. So no product
  /// still runs, and no signal is still on its way, when the block exits.
  Ring(mlir::func::FuncOp kernel, Plan plan, Variables& variables);

  Cursor cursor(PartitionBuilder& builder) const;
  void advance(PartitionBuilder& builder, const Cursor& cursor) const;
  mlir::Value slot(PartitionBuilder& builder, size_t tile, const Cursor& cursor) const;
  mlir::Value ready() const { return ready_; }

  /// The producer waits for the slot to be empty.
  void acquire(PartitionBuilder& builder, const Cursor& cursor) const;
  void await(PartitionBuilder& builder, Partition consumer, const Cursor& cursor) const;
  tile::ArriveOp release(PartitionBuilder& builder, Partition consumer, const Cursor& cursor) const;

 private:
  Plan plan_;
  Variables* variables_;
  llvm::SmallVector<mlir::Value> buffers_;
  mlir::Value ready_;
  mlir::Value empty_;
  Variables::Id index_ = 0;
  Variables::Id phase_ = 0;
};

/// A tile that one partition makes and others consume.
struct Transfer {
  mlir::Value value;
  tile::BufferType storage;
  /// Whether TMA fills the buffer, in place of the op that defines `value`.
  bool isCopied = false;
  /// If set, threads fill it with `tile.copy`: `value` is this load's result, or its transpose.
  tile::LoadOp fetch;
  int stages = 1;
  /// Operands of products and of copies to tensor memory, which read the buffer itself until they
  /// complete.
  llvm::SmallVector<std::pair<mlir::OpOperand*, ViewPath>> inPlace;
  /// Uses by the user partition, which is done with the buffer once it has read it.
  llvm::SmallVector<mlir::OpOperand*> inRegisters;
};

/// Transfers with the same first consumers share a slot and its barriers, and alike transfers that
/// are never live at once share a ring. A product gets its operand from a `tile.read` in the mma
/// partition, and is followed by the release, as if it were synchronous.
void passThroughRings(mlir::func::FuncOp kernel, Partition producer,
                      llvm::ArrayRef<Transfer> transfers, const GpuTarget& target);

/// The buffer behind an operand that `passThroughRings` left in place, or null.
mlir::Value bufferBehind(mlir::Value operand);

}  // namespace heddle::gpu
