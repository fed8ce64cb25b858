// Functions of one quantized number, by the tables that reference kernels use.
#pragma once

#include "compiler/operators/quantized/affine.h"

namespace heddle::ops {

/// Applies `function` between two quantizations of one type. For 8 bits the table has every value;
/// for 16 it has 513, with straight lines between them.
Value tabulate(Builder& b, Value input, const Affine& from, const Affine& to,
               function_ref<float(float)> function);

/// The 16-bit table of a function on [low, high], with results in [-1, 1], applied to an `i16`.
Value tabulateUnit(Builder& b, Value input, double low, double high, double (*function)(double));

/// Of an int16 with zero point 0 and this scale. The result has scale 2^-15.
Value logistic16(Builder& b, Value input, float scale);
Value tanh16(Builder& b, Value input, float scale);

}  // namespace heddle::ops
