// What the largest GPU of each generation can do, by NVIDIA's data sheets. For estimates only.
#pragma once

#include "core/targets/gpu_target.h"

namespace heddle {

/// Each rate is for a nanosecond. A multiply-add counts as two operations.
struct GpuRates {
  std::string_view gpu;
  /// Of tensor cores, on dense bytes. Operands of n bytes take n times as long.
  double byteOperations;
  /// Of f32, without tensor cores.
  double floatOperations;
  double memoryBytes;
};

constexpr GpuRates ratesOf(GpuArch arch) {
  return arch == GpuArch::kSm80    ? GpuRates{"A100", 624e3, 19.5e3, 2039}
         : arch == GpuArch::kSm90a ? GpuRates{"H100", 1979e3, 67e3, 3350}
                                   : GpuRates{"B200", 4500e3, 75e3, 7700};
}

}  // namespace heddle
