// A model's description as one page that needs no other file.
#pragma once

#include <string>

#include "tools/heddle/json.h"

namespace heddle::cli {

/// `report` is what `inspect --json` prints, with the model's name and its kernels' times.
std::string pageFor(const Json& report);

}  // namespace heddle::cli
