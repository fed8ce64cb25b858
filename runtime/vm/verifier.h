// Checks a module's program once, so that the interpreter need not check operands as it runs.
#pragma once

#include "core/module_file.h"
#include "core/status.h"
#include "runtime/devices/device.h"

namespace heddle::runtime {

/// `executable` is null if there are no kernels. What kernels do cannot be checked.
Status verifyProgram(const ModuleFile& module, const Executable* executable);

}  // namespace heddle::runtime
