// The driver for NVIDIA GPUs. It opens libcuda.so.1 when a device is asked for.
#pragma once

#include "runtime/devices/device.h"

namespace heddle::runtime {

/// Fails with kUnavailable, saying why, if there is no NVIDIA driver or no GPU of that number.
Result<std::shared_ptr<Device>> openCudaDevice(int ordinal);

}  // namespace heddle::runtime
