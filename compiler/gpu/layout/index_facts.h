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

 private:
  void visit(mlir::Block& block);
  void visitLoop(mlir::Operation* loop);
  IndexFacts derive(mlir::Operation* op) const;

  llvm::DenseMap<mlir::Value, IndexFacts> facts_;
};

}  // namespace heddle::gpu
