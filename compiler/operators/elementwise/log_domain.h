// Logarithms of sums of exponentials, such as softplus, which converters write as log(exp(x) + 1).
#pragma once

#include "compiler/operators/base/types.h"

namespace heddle::ops {

/// If `tensor` is a sum of exponentials and positive constants, its logarithm, computed with no
/// exponential that can overflow and with narrow floats widened. Otherwise null.
Value logOfExponentials(Builder& b, Value tensor);

}  // namespace heddle::ops
