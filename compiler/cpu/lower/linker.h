// Links in memory, so that compiling needs no writable folder.
#pragma once

#include <string>
#include <vector>

#include "core/base/function_ref.h"
#include "core/base/status.h"

namespace heddle::cpu {

/// A shared library of `objects`. An empty object for the same `architecture` stands in for the
/// system libraries that it will load, so that those need not be at hand.
Result<std::string> linkLibrary(std::vector<std::string> objects, std::string_view architecture,
                                FunctionRef<Result<std::string>()> emptyObject);

}  // namespace heddle::cpu
