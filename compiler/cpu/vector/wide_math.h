// Functions of f32 that are computed in f64, and so are almost always rounded correctly.
#pragma once

#include "compiler/cpu/vector/code_builder.h"

namespace heddle::cpu {

Scalar emitSine(CodeBuilder& code, Scalar x, bool isCosine);

/// With the special cases of C's `pow`.
Scalar emitPower(Scalar base, Scalar exponent);

}  // namespace heddle::cpu
