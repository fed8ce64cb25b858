// What a CPU offers, and what code compiled for one needs. Features have LLVM's names.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"

namespace heddle {

/// sse4, avx2 and avx512 are the x86-64 levels v2, v3 and v4; neon is ARMv8-A.
enum class CpuFamily : uint8_t { kSse4, kAvx2, kAvx512, kNeon };

struct CpuTarget {
  CpuFamily family = CpuFamily::kSse4;
  /// Beyond the family's own: avxvnni, avx512vnni, avx512vbmi, avx512bf16, dotprod, i8mm, fullfp16.
  std::vector<std::string> extensions;
  /// Data caches: the first two of one core, the last shared.
  int64_t l1Bytes = 32 << 10;
  int64_t l2Bytes = 512 << 10;
  int64_t l3Bytes = 8 << 20;

  /// "x86_64" or "aarch64".
  std::string_view architecture() const;
  /// The family's features and the extensions. Code for this target may use no others.
  std::vector<std::string> features() const;
  bool has(std::string_view feature) const;
  /// A name that `parseCpuTarget` turns into this target on any machine.
  std::string name() const;
};

/// Reads "host", or FAMILY[+EXTENSION]...[@L1,L2,L3] with cache sizes in KiB, such as
/// "avx512+avx512vnni" or "avx2@32,512,32768".
Result<CpuTarget> parseCpuTarget(std::string_view name);

/// Fails, naming what is missing, unless this machine can run code for `target`.
Status checkHostRuns(const CpuTarget& target);

/// How many cores this process may run on.
int availableCores();

}  // namespace heddle
