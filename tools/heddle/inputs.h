// Turns users' files into a model's inputs.
#pragma once

#include <vector>

#include "tools/heddle/session.h"

namespace heddle::cli {

/// One array for each input, of its type, and of a shape that the model admits. An input that no
/// file gives gets seeded random values.
Result<std::vector<files::Array>> readInputs(const Session& session,
                                             const InputArguments& arguments);

/// Resizes the inputs to the arrays, allocates the tensors, and copies the arrays in.
Status feed(const Session& session, const std::vector<files::Array>& arrays);

}  // namespace heddle::cli
