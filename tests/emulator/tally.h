// What kernels do, for tests of how that grows.
#pragma once

#include <cstdint>

namespace heddle::emulator {

struct Tally {
  uint64_t instructions = 0;  ///< Each counts once for its warp.
  uint64_t products = 0;      ///< Multiply-adds on tensor cores.
  uint64_t bytes = 0;         ///< Of global memory. A launch counts a byte once read, once written.
};

/// Of the launch that is running, under the driver's lock.
inline Tally tally;

}  // namespace heddle::emulator
