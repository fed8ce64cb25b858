// Gradients through copies between meshes, which the compiler never sees.
#pragma once

#include <map>

#include "api/tensor/internal/trace.h"

namespace heddle::tensor::internal {

/// By value. One that the loss does not depend on has none.
using Cotangents = std::map<int32_t, flat::Value>;

/// The gradients of the scalar `loss` for `watched`, which are identities, and for other values.
/// See flat::Builder::gradients for `isLinear`.
Result<Cotangents> pullBack(Trace& trace, flat::Value loss, const flat::Values& watched,
                            bool isLinear);

}  // namespace heddle::tensor::internal
