// What a generation of NVIDIA GPUs offers, and the choices that a compilation for it leaves open.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/base/status.h"
#include "core/types/precision.h"

namespace heddle {

/// The name of the driver that runs GPU executables.
inline constexpr std::string_view kCudaDriver = "cuda";

/// Code for sm_80 runs on every later GPU too. The other two run only on their own generation.
enum class GpuArch : uint8_t { kSm80, kSm90a, kSm100a };

/// Such as "sm_90a".
std::string_view nameOf(GpuArch arch);
Result<GpuArch> parseGpuArch(std::string_view name);

/// The best code that a GPU of this compute capability runs. Fails below 8.0.
Result<GpuArch> bestGpuArchFor(int major, int minor);
/// Fails with kUnsupported unless such a GPU runs code for `arch`.
Status checkGpuRuns(GpuArch arch, int major, int minor);

/// Overrides for the kernels that use tensor cores. The compiler chooses whatever is unset.
struct GpuTuning {
  std::optional<int> tileM;
  std::optional<int> tileN;
  std::optional<int> tileK;
  std::optional<int> stages;   ///< Of a ring of buffers.
  std::optional<int> warps;    ///< That hold a tile; specialization adds others.
  std::optional<int> cluster;  ///< Blocks that share their loads.
  std::optional<int> splitK;
  std::optional<bool> persistent;
  /// Off leaves marked loops as they are.
  bool specialize = true;
  /// Whether a kernel may start while the one before it is finishing.
  bool overlap = true;
  /// Whether `ptxas` assembles the kernels now, so that the driver need not.
  bool cubin = false;
};

/// Reads settings such as "tile-m=128,tile-n=256,stages=4,specialize=0".
Result<GpuTuning> parseGpuTuning(std::string_view text);

struct GpuTarget {
  GpuArch arch = GpuArch::kSm80;
  Precision precision = Precision::kF32;
  GpuTuning tuning;

  static constexpr int kWarpThreads = 32;
  static constexpr int kMaxBlockThreads = 1024;
  static constexpr int kBlockRegisters = 64 << 10;

  std::string_view name() const { return nameOf(arch); }
  /// TMA copies, mbarriers with transaction counts, clusters and setmaxnreg.
  bool hasTma() const { return arch != GpuArch::kSm80; }
  bool hasWgmma() const { return arch == GpuArch::kSm90a; }
  /// Tensor memory and tcgen05.
  bool hasTensorMemory() const { return arch == GpuArch::kSm100a; }
  /// The most for one block. Portable code must also fit the GeForce parts.
  int64_t sharedBytes() const { return (arch == GpuArch::kSm80 ? 99 : 227) << 10; }
  /// Of an A100, H100 or B200. For cost models only: a launch asks the device.
  int multiprocessors() const {
    return arch == GpuArch::kSm80 ? 108 : arch == GpuArch::kSm90a ? 132 : 148;
  }
};

}  // namespace heddle
