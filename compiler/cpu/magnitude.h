// What is known of the range of integers, to prove that narrower arithmetic is exact.
#pragma once

#include "mlir/IR/Value.h"

namespace heddle::cpu {

/// A bound on the absolute value of an integer tensor's elements, capped at 2^32. It reads no data.
int64_t magnitudeOf(mlir::Value tensor);

}  // namespace heddle::cpu
