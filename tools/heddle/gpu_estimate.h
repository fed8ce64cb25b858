// What one invocation asks of a GPU, and the least time in which published rates would allow it.
#pragma once

#include <string>

#include "tools/heddle/json.h"

namespace heddle::cli {

/// Adds `gpu` to `heddle inspect`'s report, and `estimated_us` to its kernels, if they are a GPU's.
void addGpuEstimate(Json& report);
/// One line about that `gpu`.
std::string describeGpuEstimate(const Json& gpu);

}  // namespace heddle::cli
