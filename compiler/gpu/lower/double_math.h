// Elementary functions of f64, within a few units in the last place. PTX has none, and a driver
// brings no library.
#pragma once

#include "compiler/dialects/graph/scalar.h"

namespace heddle::gpu {

/// A function of one argument ignores the second.
using DoubleFunction = graph::Scalar (*)(graph::Scalar, graph::Scalar);

/// What computes a `math` operation or `arith.remf`; null if there is none here.
DoubleFunction findDoubleFunction(mlir::Operation* op);

}  // namespace heddle::gpu
