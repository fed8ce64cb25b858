// The names of a classifier's classes.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/base/status.h"

namespace heddle::files {

/// One name for each class, empty for one that has none. Lines count from 0, unless they all start
/// with their class's number, as in "3 cat" or "3: cat". Fails if the lines do not fit the classes.
Result<std::vector<std::string>> parseLabels(std::span<const std::string> lines, size_t classes);

}  // namespace heddle::files
