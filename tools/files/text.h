// Text files that hold one item on each line.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/status.h"

namespace heddle::files {

/// `text` with U+FFFD for the bytes that are not UTF-8.
std::string validUtf8(std::string_view text);

/// The lines of a file, without a byte-order mark or line ends (LF, CRLF or CR). A file that is
/// marked as UTF-16 is converted to UTF-8. Any other keeps its bytes.
Result<std::vector<std::string>> splitLines(std::string_view text);

/// Class names by number.
using Labels = std::map<int64_t, std::string>;

/// Lines count from 0, unless every line starts with a number of its own, as in "3 cat" or
/// "3: cat", and those numbers rise from 0 or 1. The number of classes settles whether blank lines
/// count, and whether the number 1 is the first class.
Labels parseLabels(std::span<const std::string> lines, size_t classes);

}  // namespace heddle::files
