// Einstein summation.
#pragma once

#include "compiler/operators/base/context.h"

namespace heddle::ops {

/// NumPy's, of operands of one type, which are multiplied from left to right.
Result<Value> einsum(Context& c, std::string_view equation, mlir::ValueRange operands);

}  // namespace heddle::ops
