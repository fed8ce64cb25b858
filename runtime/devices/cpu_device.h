// The CPU driver. Its executables are ELF shared objects, and its queues work on the spot.
#pragma once

#include "runtime/devices/device.h"

namespace heddle::runtime {

std::shared_ptr<Device> openCpuDevice();

}  // namespace heddle::runtime
