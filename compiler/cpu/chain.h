// Stages that run depth first: each step makes a few rows of the last stage, after just those rows
// of the earlier ones that it needs. What lies between them is a small ring, which stays in cache.
#pragma once

#include <optional>

#include "compiler/cpu/stage.h"

namespace heddle::cpu {

/// How one stage's accesses move as it goes down its rows.
struct RowPattern {
  /// For source row r, rows `stride * r + reach` of the tensor, at the same outer index.
  struct Window {
    int64_t stride;
    Interval reach;
  };

  /// Nothing if the stage cannot run a few rows at a time.
  static std::optional<RowPattern> of(graph::FusionOp fusion);

  graph::FusionOp fusion;
  Expr outer;
  int64_t rows = 0;
  /// How many rows the stage makes at once. It divides `rows`.
  int64_t blockRows = 1;
  /// By operand or result of the fusion; one that is accessed in any other way has no entry.
  llvm::SmallDenseMap<mlir::Value, Window> windows;
  /// Of the operands that every row reads again.
  int64_t residentBytes = 0;
};

struct RowRange {
  Expr first, end;
};

class Chain {
 public:
  /// Nothing unless only the last stage's results leave the chain, and all rows line up.
  static std::optional<Chain> of(llvm::ArrayRef<RowPattern> stages);

  llvm::ArrayRef<RowPattern> stages() const { return stages_; }
  int64_t steps() const { return stages_.back().rows / stages_.back().blockRows; }

  /// All that a step depends on, even where an earlier step has already made it.
  struct Needs {
    llvm::SmallVector<RowRange> blocks;                  ///< Of each stage.
    llvm::SmallDenseMap<mlir::Value, RowRange> tensors;  ///< The rows of each ring that are read.
  };
  /// `pin` may replace an expression by a variable of equal value, to keep later ones small.
  Needs needs(const Expr& step, llvm::function_ref<Expr(const Expr&)> pin) const;

  /// For each tensor between two stages, the rows that its ring must hold.
  llvm::SmallDenseMap<mlir::Value, int64_t> ringRows() const;
  /// The fraction of a stage that is done twice for each cut between threads.
  double overlap(size_t stage) const;

 private:
  llvm::SmallVector<RowPattern> stages_;
};

}  // namespace heddle::cpu
