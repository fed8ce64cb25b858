// Takes the complex numbers out of a function, so that no pass and no back end meets one.
#pragma once

#include "core/flat/function.h"

namespace heddle::flat {

/// Each complex value becomes two real ones, and each complex argument or result gets a last axis
/// of two parts. The gradient for x + iy is that for x, plus i times that for y.
Result<Function> withoutComplex(Function function);

}  // namespace heddle::flat
