// Finds the programs that are installed with this code.
#pragma once

#include <string>
#include <string_view>

#include "core/base/status.h"

namespace heddle::loader {

/// Looks beside the library or executable that holds this code, then in `../bin` from there. It
/// never searches PATH or the working directory. A failure lists the places tried.
Result<std::string> findProgram(std::string_view name);
/// The same for one of Heddle's own plug-ins, with ../lib in place of ../bin. It then looks
/// likewise from `compiler`, if that is a path: all that a statically linked program knows of its
/// installation.
Result<std::string> findLibrary(std::string_view name, const std::string& compiler);

}  // namespace heddle::loader
