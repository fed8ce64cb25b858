// Text files that hold one item on each line.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/status.h"

namespace heddle::files {

/// The lines of UTF-8 text, without a byte-order mark or line ends (LF or CRLF).
Result<std::vector<std::string_view>> splitLines(std::string_view text);

/// Class names by number. Lines count from 0, unless every line starts with a number of its own,
/// as in "3 cat" or "3: cat", and those numbers rise from 0 or 1.
Result<std::map<int64_t, std::string>> parseLabels(std::string_view text);

}  // namespace heddle::files
