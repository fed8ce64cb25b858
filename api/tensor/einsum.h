// Public. Sums of products in Einstein's notation.
#pragma once

#include <string_view>

#include "api/tensor/tensor.h"

namespace heddle::tensor {

/// NumPy's einsum: letters, "...", repeated letters for diagonals, and an output that may be left
/// implicit. Operands are multiplied in pairs, the pair with the smallest result first.
Tensor einsum(std::string_view subscripts, const Tensors& operands);

}  // namespace heddle::tensor
