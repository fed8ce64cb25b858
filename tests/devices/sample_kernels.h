// The kernels that every driver provides for its tests. A unit is one element of the result.
#pragma once

#include <sample_kernels_path.h>

#include "core/module/gpu_executable.h"
#include "core/module/module_file.h"
#include "core/targets/cpu_target.h"

namespace heddle {

enum SampleKernel : uint8_t {
  kMix,         ///< c = a + 3 * b, on int32
  kPositive,    ///< A bool: whether the first int32 is above 0.
  kAppend,      ///< The sizes[0] elements of the operand, then each further element's position.
  kHalve,       ///< On float32.
  kScratchSum,  ///< 2000 * position, added up in scratch memory.
  kUpdate,      ///< c = 5 * c + b, where c is tied to a. Only on the CPU.
};

/// Has no code for a driver that lacks them.
inline ExecutableImage sampleKernels(const std::string& driver = "cpu") {
  if (driver == "cuda") {
    static const std::string kGpuCode =
        GpuExecutable{
            std::string(textOf(MappedFile::open(HEDDLE_SAMPLE_PTX)->bytes())),
            {{.name = "mix", .bindings = 3, .threads = 1},
             {.name = "positive", .bindings = 2, .threads = 1},
             {.name = "append", .bindings = 2, .sizes = 1, .threads = 1},
             {.name = "halve", .bindings = 2, .threads = 1},
             {.name = "scratchSum", .bindings = 1, .threads = 1, .scratchBytesPerBlock = 128}}}
            .encode();
    return {driver, "sm_80", bytesOf(kGpuCode)};
  }
  static const MappedFile kCpuCode = *MappedFile::open(HEDDLE_SAMPLE_KERNELS);
  return {driver, parseCpuTarget("host")->name(), driver == "cpu" ? kCpuCode.bytes() : Bytes()};
}

}  // namespace heddle
