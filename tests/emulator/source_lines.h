// Leads from a line of PTX to the source that its `.loc` and `.file` directives name.
#pragma once

#include <string>
#include <string_view>

namespace heddle::emulator {

/// Makes "line 12 (kernel.py:7)" of each "line 12" in `report` for which `ptx` names a source.
std::string withSourceLines(std::string_view report, std::string_view ptx);

}  // namespace heddle::emulator
