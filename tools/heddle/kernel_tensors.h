// Tells kernels apart by the model's own tensors.
#pragma once

#include "core/module/reflection.h"
#include "tools/heddle/json.h"

namespace heddle::cli {

/// Gives each of `kernels`, which have a "step", the "tensor" that it finishes or else works on,
/// with that tensor's "type" and "shape". One that stands for no operator of a model gets none.
void addTensors(const ModuleDetails& details, Json& kernels);

/// Such as "logits float32[1, 1000]"; empty if it has none.
std::string tensorOf(const Json& kernel);

}  // namespace heddle::cli
