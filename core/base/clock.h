// The clock of profiles and traces. All processes on a machine share it.
#pragma once

#include <cstdint>
#include <ctime>

namespace heddle {

/// Nanoseconds on the clock that std::chrono::steady_clock reads.
inline int64_t nowNanos() {
  timespec now = {};
  ::clock_gettime(CLOCK_MONOTONIC, &now);
  return int64_t{now.tv_sec} * 1'000'000'000 + now.tv_nsec;
}

}  // namespace heddle
