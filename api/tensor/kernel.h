// Public. Tile kernels as operations on tensors.
#pragma once

#include <string_view>

#include "api/tensor/tensor.h"

namespace heddle::tensor {

/// Launches the one tile kernel in `source`, whose `heddle.launch` lists the types of `inputs` and
/// `updates`, and no outputs. Gives the updates as the kernel leaves them; those that are passed do
/// not change. The tensors are on one GPU. It works inside a Function, and has no gradient.
Result<Tensors> launchKernel(std::string_view name, std::string_view source, const Tensors& inputs,
                             const Tensors& updates);

}  // namespace heddle::tensor
