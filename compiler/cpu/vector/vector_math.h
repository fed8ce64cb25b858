// Sines and powers of f32, in vectors.
#pragma once

#include "compiler/cpu/vector/code_builder.h"

namespace heddle::cpu {

/// Within 3e-7, relatively.
Scalar emitSine(CodeBuilder& code, Scalar x, bool isCosine);

/// Computed in f64, and so almost always rounded correctly. It has the special cases of C's `pow`.
Scalar emitPower(Scalar base, Scalar exponent);

}  // namespace heddle::cpu
