// Checks a module's program once, so that the interpreter need not check operands as it runs.
#pragma once

#include "core/base/status.h"
#include "core/module/module_file.h"
#include "runtime/devices/device.h"

namespace heddle::runtime {

/// `executable` is null if there are no kernels. What kernels do cannot be checked. The code for a
/// mesh of another `driver` is left to the load on that driver.
Status verifyProgram(const ModuleFile& module, const Executable* executable,
                     std::string_view driver);

/// Of a variant that has been verified: the words of its code that name the registers which hold
/// offsets among the constants.
std::vector<const uint32_t*> constantOffsetWords(const ModuleFile& module,
                                                 const Executable* executable,
                                                 const Variant& variant);

}  // namespace heddle::runtime
