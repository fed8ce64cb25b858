// Turns users' files into a model's inputs.
#pragma once

#include <vector>

#include "tools/heddle/workload.h"

namespace heddle::cli {

/// One array for each input, of its type, and of a shape that the model admits. An input that no
/// file gives gets seeded random values.
Result<std::vector<files::Array>> readInputs(const Workload& workload,
                                             const InputArguments& arguments);

}  // namespace heddle::cli
