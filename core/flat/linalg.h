// Compositions on batches of matrices, which are the last two axes. The factorizations among them
// are the operator "linalg", whose operands and result core/module/linalg_calls.h describes.
#pragma once

#include <span>

#include "core/flat/builder.h"
#include "core/module/linalg_calls.h"

namespace heddle::flat {

using calls::LinalgRoutine;

/// The conjugate transpose.
Value adjoint(Value matrices);
/// Each element's column less its row.
Value diagonalsOf(Builder& b, int64_t rows, int64_t columns);

/// The routine's results, for operands of one batch shape and one type of 32 or 64 bits a part.
/// All are complex if the operands are.
Values factorize(LinalgRoutine routine, const Values& operands);
Value inverse(Value matrices);

/// Takes the operator's result apart. `operands` are as for factorize().
Values resultsIn(Value packed, LinalgRoutine routine, const Values& operands);
/// The operator's type rule.
Result<SymbolicType> linalgType(const Node& node, std::span<const SymbolicType> operands);

}  // namespace heddle::flat
