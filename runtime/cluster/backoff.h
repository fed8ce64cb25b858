// How a thread waits for something that it can only poll.
#pragma once

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <ctime>

#include "core/base/clock.h"

namespace heddle::runtime {

/// Spins, then offers its core to others, then sleeps for a small part of what it has waited.
class Backoff {
 public:
  /// Lets a moment pass, and gives the nanoseconds since the first call.
  int64_t wait() {
    if (waited_ < kYieldAfter) {
      for (int i = 0; i < kPausesPerLook; ++i) pause();
    } else if (waited_ < kSleepAfter) {
      ::sched_yield();
    } else {
      const timespec nap = {0, std::min(waited_ / kNapsPerWait, kLongestNap)};
      ::nanosleep(&nap, nullptr);
    }
    const int64_t now = nowNanos();
    if (last_ != 0) waited_ += std::min(now - last_, kLongestStep);
    last_ = now;
    return waited_;
  }

  void reset() { *this = {}; }

 private:
  static constexpr int kPausesPerLook = 4;
  static constexpr int64_t kYieldAfter = 10'000;
  /// Longer than devices with equal work drift apart between two collectives.
  static constexpr int64_t kSleepAfter = 2'000'000;
  static constexpr int64_t kNapsPerWait = 100;
  static constexpr int64_t kLongestNap = 1'000'000;
  /// Time in which this process was stopped is no one else's fault.
  static constexpr int64_t kLongestStep = 100'000'000;

  static void pause() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    __asm__ volatile("isb");
#endif
  }

  int64_t waited_ = 0;
  int64_t last_ = 0;
};

}  // namespace heddle::runtime
