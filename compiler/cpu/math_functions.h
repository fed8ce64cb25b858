// Elementary functions of f32 scalars or vectors, within a few units in the last place.
#pragma once

#include "compiler/cpu/code_builder.h"

namespace heddle::cpu {

/// A result that would be subnormal is 0.
Scalar emitExp(Scalar x);
Scalar emitLog(Scalar x);
Scalar emitTanh(Scalar x);
Scalar emitErf(Scalar x);

}  // namespace heddle::cpu
