// Text files that hold one item on each line.
#pragma once

#include <string>
#include <vector>

#include "core/base/file.h"
#include "core/base/status.h"

namespace heddle::files {

/// The lines of a file in UTF-8, without a byte-order mark or line ends (LF, CRLF or CR). The file
/// must be UTF-8, or UTF-16 with a byte-order mark.
Result<std::vector<std::string>> decodeLines(Bytes bytes);

}  // namespace heddle::files
