// Stages that run depth first: each step makes a few rows of the last stage, after just those rows
// of the earlier ones that it needs. What lies between them is a small ring, which stays in cache.
#pragma once

#include <optional>

#include "compiler/nests/stage.h"

namespace heddle::cpu {

using graph::Access;
using graph::Stage;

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

  /// May replace an expression by a variable of equal value, to keep later ones small.
  using Pin = llvm::function_ref<Expr(const Expr&)>;
  /// For each stage, the first block that steps from `step` on depend on.
  Extents firstBlocks(const Expr& step, Pin pin) const;
  /// For each stage, how many blocks are done after `step`. It goes on falling for negative steps.
  Extents endBlocks(const Expr& step, Pin pin) const;
  /// The rows of a ring that its readers need for their blocks from `first` to `end`.
  RowRange rowsRead(mlir::Value tensor, llvm::ArrayRef<Expr> first, llvm::ArrayRef<Expr> end) const;

  /// A call starts this many steps early, in which only earlier stages have work. Filling the
  /// chain at its usual pace, rather than at once, keeps the rings short.
  int64_t leadSteps() const;
  /// For each tensor between two stages, the rows that its ring must hold.
  llvm::SmallDenseMap<mlir::Value, int64_t> ringRows() const;
  /// The fraction of a stage that is done twice for each cut between threads.
  double overlap(size_t stage) const;

 private:
  /// The rows of a stage that its readers need from, and up to, their `blocks`.
  RowRange rowsWanted(size_t index, llvm::ArrayRef<Expr> blocks) const;
  llvm::SmallVector<RowPattern> stages_;
};

}  // namespace heddle::cpu
