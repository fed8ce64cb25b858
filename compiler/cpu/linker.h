// Links in memory, so that compiling needs no writable folder.
#pragma once

#include <string>
#include <vector>

#include "core/status.h"

namespace heddle::cpu {

/// A shared library of `objects`. `emptyObject`, for the same target, stands in for the system
/// libraries that it will load, so that those need not be at hand.
Result<std::string> linkLibrary(std::vector<std::string> objects, const std::string& emptyObject);

}  // namespace heddle::cpu
