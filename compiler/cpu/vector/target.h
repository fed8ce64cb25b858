// What the emitters know of the processor that they write code for.
#pragma once

#include <cstdint>

#include "core/targets/cpu_target.h"
#include "core/types/precision.h"

namespace heddle::cpu {

struct Target : CpuTarget {
  Target(const CpuTarget& target = {}, Precision precision = Precision::kF32)
      : CpuTarget(target), precision(precision) {}

  /// What the operands of a product of floats are rounded to.
  Precision precision;

  bool isX86() const { return family != CpuFamily::kNeon; }
  bool hasFma() const { return family != CpuFamily::kSse4; }
  /// Whether one instruction widens a vector of f16.
  bool convertsHalves() const { return family != CpuFamily::kSse4; }
  int64_t vectorBytes() const {
    return family == CpuFamily::kAvx512 ? 64 : family == CpuFamily::kAvx2 ? 32 : 16;
  }
  /// How many 32-bit elements a vector holds.
  int64_t lanes() const { return vectorBytes() / 4; }
  int64_t vectorRegisters() const {
    return family == CpuFamily::kAvx512 || family == CpuFamily::kNeon ? 32 : 16;
  }
};

}  // namespace heddle::cpu
