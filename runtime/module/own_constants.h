// Cuts a sharded module's constants down to those of one device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/module/module_file.h"
#include "runtime/devices/device.h"

namespace heddle::runtime {

/// Whether the module holds constants that some of its devices do not read.
bool hasConstantsOfSeveralDevices(const Program& program);

/// Gives the constants without those that only other devices read, and changes the offsets in the
/// variables and in the variants of `mesh` to match. The module has been verified with
/// `executable`, and holds the constants of `position`.
std::vector<std::byte> keepOwnConstants(ModuleFile& module, const Executable* executable,
                                        uint32_t mesh, int32_t position);

}  // namespace heddle::runtime
