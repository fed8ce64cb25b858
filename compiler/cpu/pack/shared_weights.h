// Lets all the readers of a stored matrix, in all of a module's functions, agree on one packing.
#pragma once

#include "compiler/cpu/pack/panels.h"
#include "core/symbolic/expr.h"

namespace heddle::cpu {

class SharedWeights {
 public:
  explicit SharedWeights(mlir::Operation* module);

  /// The fewest and the most rows that any product multiplies these weights by, `own` included.
  Interval rowsOf(mlir::Value weights, int64_t own) const;
  void notePacked(mlir::Value weights, const PanelFormat& format);
  /// Makes each look-up in a matrix that was packed read the panels, as a tied embedding needs.
  void redirectLookups(mlir::Operation* module) const;

 private:
  struct Packed {
    mlir::Type matrix;
    Interval range;
    PanelFormat format;
  };

  llvm::DenseMap<const void*, Interval> rows_;
  llvm::DenseMap<const void*, Packed> packed_;
};

}  // namespace heddle::cpu
