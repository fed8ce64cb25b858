// The activation functions that operators carry as an option.
#pragma once

#include "compiler/tflite/quantization.h"

namespace heddle::import {

using Activation = schema::ActivationFunctionType;

/// The reals that a clamping activation lets through.
struct Limits {
  float low = -INFINITY;
  float high = INFINITY;

  /// Most of LiteRT's kernels can only clamp, and so ignore TANH and SIGN_BIT.
  static Limits of(Activation activation);

  /// On a float, or an integer that stands for itself.
  Scalar apply(Scalar x) const;
  /// The stored values that lie within the limits.
  Interval in(const Affine& affine) const;
};

/// Any activation, on a float.
Scalar activate(Scalar x, Activation activation);
Scalar logistic(Scalar x);

}  // namespace heddle::import
