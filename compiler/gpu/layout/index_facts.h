// What can be proved about the integers in a tile: where they are constant, contiguous or aligned.
#pragma once

#include <optional>

#include "compiler/gpu/layout/linear_map.h"

namespace heddle::gpu {

/// An element is `rest + sum of steps[b]` over the set bits b of its row-major index that have a
/// step, where `rest` depends only on the other bits. A scalar has no steps, and a pointer counts
/// in bytes.
struct IndexFacts {
  static constexpr int kMaxAlignment = 40;

  /// The bits that the value does not depend on.
  uint32_t constantBits() const;
  /// The exponent of a power of two that divides every element whose index has none of `bits`.
  int alignmentWithout(uint32_t bits) const;

  llvm::SmallVector<std::optional<int64_t>> steps;
  int alignment = 0;  ///< 2^alignment divides `rest`.
  bool isNonNegative = false;
  std::optional<int64_t> constant;  ///< Of every element.

  bool operator==(const IndexFacts&) const = default;
};

/// Values that are one variable of a loop or a branch, and the operands that flow into it.
struct Join {
  llvm::SmallVector<mlir::Value, 2> values;
  llvm::SmallVector<mlir::OpOperand*, 2> sources;
};
/// Of `scf.for`, `scf.if`, `scf.while` and `tile.wgmma_wait`; no other operation has any.
llvm::SmallVector<Join> joinsOf(mlir::Operation* op);

/// The region, around or equal to this one, that its warps were given: a kernel's body, or one of
/// several that run at once.
mlir::Region* groupOf(mlir::Region* region);
/// Whether a scalar, or all of a tile, is a constant with no bit set.
bool isZero(mlir::Value value);
/// Whether `op`, which may be null, reads a tile or a scalar from global memory.
bool isGlobalLoad(mlir::Operation* op);
bool isKernelArgument(mlir::Value value);
/// What loops, branches and choices can pass on to become `value`; or else itself.
llvm::SmallVector<mlir::Value> alternativesOf(mlir::Value value);
/// The kernel arguments that a pointer or a descriptor may point into. Null stands for any.
llvm::SmallVector<mlir::Value> bindingsOf(mlir::Value pointer);
/// The only one of those, or null.
mlir::Value bindingOf(mlir::Value pointer);

class IndexAnalysis {
 public:
  explicit IndexAnalysis(mlir::func::FuncOp kernel);

  /// Nothing is known of a value made after the analysis.
  IndexFacts operator[](mlir::Value value) const;
  /// Whether an integer, or a pointer's address, is always a multiple of this power of two.
  bool isMultipleOf(mlir::Value value, int64_t factor) const;
  /// The index bits, finest first, of the longest runs that one aligned access of up to 16 bytes
  /// can move.
  llvm::SmallVector<uint32_t> vectorBits(mlir::Value base, mlir::Value offsets,
                                         mlir::Value mask) const;
  /// The same, for runs that are also contiguous in `buffer`.
  llvm::SmallVector<uint32_t> copyBits(mlir::Value base, mlir::Value offsets, mlir::Value mask,
                                       tile::BufferType buffer) const;

 private:
  void visit(mlir::Block& block);
  void visitControlFlow(mlir::Operation* op);
  IndexFacts derive(mlir::Operation* op) const;

  llvm::DenseMap<mlir::Value, IndexFacts> facts_;
};

}  // namespace heddle::gpu
