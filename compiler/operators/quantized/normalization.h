// Softmax and the other operators that normalize along the last axis, on tensors of any encoding.
#pragma once

#include "compiler/operators/base/context.h"

namespace heddle::ops {

Result<Value> softmaxOf(Context& c, const Unary& op, float beta);
Result<Value> logSoftmaxOf(Context& c, const Unary& op);
Result<Value> l2NormalizationOf(Context& c, const Unary& op);

}  // namespace heddle::ops
