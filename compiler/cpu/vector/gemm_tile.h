// The register tile of a matrix product, and a model of what it costs.
#pragma once

#include "compiler/cpu/vector/dot_instructions.h"

namespace heddle::cpu {

inline constexpr int64_t kLineBytes = 64;

/// A tile holds `rows` x `vectors` accumulators. A step along K loads that many vectors of the
/// right side, broadcasts one element for each row, and multiplies them all.
class GemmTiling {
 public:
  static constexpr int64_t kMaxVectors = 8;

  GemmTiling(const Target& target, mlir::Type accumulator, const DotInstruction& dot);
  GemmTiling(const Target& target, mlir::Type accumulator)
      : GemmTiling(target, accumulator, DotInstruction::choose(target, accumulator, 16)) {}

  int64_t lanes() const { return lanes_; }
  /// The most rows that fit the registers beside `vectors`.
  int64_t maxRows(int64_t vectors) const;
  /// The cycles that a step takes over all of `rows`, in tiles of at most `tileRows`.
  double stepCycles(int64_t rows, int64_t tileRows, int64_t vectors) const;
  /// The best panel width, in elements.
  int64_t chooseWidth(int64_t rows, int64_t columns, int64_t mostVectors = kMaxVectors) const;

  /// The cycles that a step takes over the whole product, at that width.
  double cycles(int64_t rows, int64_t columns) const {
    return cycles(rows, columns, chooseWidth(rows, columns) / lanes_);
  }

 private:
  double cycles(int64_t rows, int64_t columns, int64_t vectors) const;
  int64_t lanes_;
  int64_t registers_;
  int64_t rowsAtOnce_;
  double latency_;
};

/// A tile's last steps go a few rows at a time, so that their stores pass among the multiplications
/// of the next rows. A dozen stores in a row stall a Zen 3 core for 30 cycles.
inline constexpr int64_t kStaggeredSteps = 4;

/// Calls `finish` with the first row and the totals of each few rows of a tile.
void forEachRowGroup(llvm::ArrayRef<mlir::Value> totals, int64_t rows,
                     llvm::function_ref<void(int64_t first, CodeBuilder::Values&)> finish);

/// One step on the `totals` of a tile of `rows`, in an order that fits the registers. It asks for
/// each operand once, just before its first use.
void updateTile(
    llvm::MutableArrayRef<mlir::Value> totals, size_t rows,
    llvm::function_ref<mlir::Value(int64_t row)> left,
    llvm::function_ref<mlir::Value(int64_t vector)> right,
    llvm::function_ref<mlir::Value(mlir::Value, mlir::Value, mlir::Value total)> update);

}  // namespace heddle::cpu
