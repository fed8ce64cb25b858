// Compositions on complex values. Each takes real ones too.
//
// Only functions have complex types: the compiler splits them up (compiler/flat/complex.h), and a
// module sees a last axis of two floats.
#pragma once

#include "core/flat/builder.h"

namespace heddle::flat {

/// The type of a complex number's parts, or else `type` itself.
ElementType realTypeOf(ElementType type);
/// The narrowest complex type whose parts hold a float type; complex64 for the others.
ElementType complexTypeOf(ElementType type);
/// The shape that a module knows a tensor by.
Shape storedShapeOf(const Type& type);

Value realPart(Value x);
Value imaginaryPart(Value x);
Value complexOf(Value real, Value imaginary);
Value conjugate(Value x);
/// Without overflow or underflow in between.
Value hypot(Value x, Value y);
/// The absolute value, which is real.
Value magnitude(Value x);

/// Floats with one more axis, of one part if `x` is real and two if it is complex.
Value withParts(Value x);
Value fromParts(Value parts);

}  // namespace heddle::flat
