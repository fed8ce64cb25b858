// Branches and loops. A size that differs between their paths becomes a symbol; a rank cannot.
#pragma once

#include "compiler/operators/base/context.h"

namespace heddle::ops {

/// Builds a region at the builder's position, from the values that the region is given.
using Body = function_ref<Result<Values>(mlir::ValueRange arguments)>;

/// `flag` is one bool. If it is constant, only that side is built.
Result<Values> branch(Context& c, Value flag, Body ifTrue, Body ifFalse);
/// Runs `body` on the carried values while `condition` gives true. It may be built several times.
Result<Values> loop(Context& c, mlir::ValueRange initial, Body condition, Body body);

}  // namespace heddle::ops
