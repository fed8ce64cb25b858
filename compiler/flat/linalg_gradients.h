// The gradients of factorizations. They are made of the results and of further factorizations, so
// they have gradients themselves.
#pragma once

#include <span>

#include "core/flat/function.h"
#include "core/module/linalg_calls.h"

namespace heddle::flat {

/// A function from the operands of the operator "linalg", its result and that result's cotangent,
/// which have these `types`, to the operands' cotangents.
Result<Function> linalgPullback(calls::LinalgRoutine routine, std::span<const Type> types);

}  // namespace heddle::flat
