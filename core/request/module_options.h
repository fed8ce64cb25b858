// What a module records of the options that it was compiled with.
#pragma once

#include <string>
#include <vector>

#include "core/request/compile_request.h"

namespace heddle {

/// Each as NAME=VALUE, in the user's terms. Those that only ask for more are left out at their
/// defaults. Modules store these: never respell one.
std::vector<std::string> recordOf(const CompileOptions& options);

}  // namespace heddle
