// Files and folders that a command makes.
#pragma once

#include <string>

#include "core/base/file.h"
#include "core/base/status.h"

namespace heddle::files {

/// Makes or replaces the file in one step, so that a failure leaves the old one whole, and a
/// program that has it mapped is not disturbed. A device or a pipe is written in place.
Status writeFile(const std::string& path, Bytes contents);

/// With any parents that it lacks.
Status makeFolder(const std::string& path);

/// Fails if any of what was printed to standard output did not arrive.
Status flushStandardOutput();

}  // namespace heddle::files
