// Functions of complex numbers in real primitives, with the special values of C's annex G.
#pragma once

#include <span>

#include "core/flat/builder.h"

namespace heddle::flat {

struct Complex {
  Value re;
  Value im;
};

Complex operator*(Complex z, Complex w);
/// For a function whose operands and result are all complex.
Complex applyToComplex(Scalar function, std::span<const Complex> operands);

}  // namespace heddle::flat
