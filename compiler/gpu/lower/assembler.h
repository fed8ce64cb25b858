// Machine code from PTX, by NVIDIA's ptxas.
#pragma once

#include <string>

#include "core/targets/gpu_target.h"

namespace heddle::gpu {

/// Gives a cubin. The driver can make one too, but only as relocatable code, in which it ignores
/// `setmaxnreg`.
Result<std::string> assemble(const std::string& ptx, const GpuTarget& target);

}  // namespace heddle::gpu
