// Stages that pass whole rows along, so that one block runs them all in registers.
#pragma once

#include <optional>

#include "compiler/gpu/kernels/parts.h"

namespace heddle::gpu {

struct Rows {
  /// The rows that the stage reduces, if they are short enough for registers.
  static std::optional<Rows> reducedBy(const graph::Stage& stage);

  /// A value for each of the stage's factors at a place in the rows, if it reduces each row, makes
  /// one element for each, or makes whole rows.
  std::optional<Coordinates> factorsOf(const graph::Stage& stage, const Expr& row,
                                       const Expr& column) const;

  Expr count;
  int64_t length = 0;
};

/// One of the stages must reduce the rows.
Part planRows(llvm::MutableArrayRef<StageEmitter> stages);

}  // namespace heddle::gpu
