// The kernels that every driver provides for its tests. A unit is one element of the result.
#pragma once

#include <sample_kernels_path.h>

#include "core/cpu_target.h"
#include "core/module_file.h"

namespace heddle {

enum SampleKernel : uint8_t {
  kMix,         ///< c = a + 3 * b, on int32
  kPositive,    ///< A bool: whether the first int32 is above 0.
  kAppend,      ///< The sizes[0] elements of the operand, then each further element's position.
  kHalve,       ///< On float32.
  kScratchSum,  ///< 2000 * position, added up in scratch memory.
};

/// Has no code for a driver that lacks them.
inline ExecutableImage sampleKernels(const std::string& driver = "cpu") {
  static const MappedFile kCpuCode = *MappedFile::open(HEDDLE_SAMPLE_KERNELS);
  return {driver, parseCpuTarget("host")->name(), driver == "cpu" ? kCpuCode.bytes() : Bytes()};
}

}  // namespace heddle
