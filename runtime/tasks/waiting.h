// How the threads of a loop wait for each other: by spinning, and then asleep.
#pragma once

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>

#include "core/base/clock.h"

namespace heddle::runtime::tasks {

inline constexpr size_t kCacheLine = 128;  // Prefetchers move 64-byte lines in pairs.

/// Spins until `ready`, or until it is time to sleep, and says which.
template <typename Ready>
bool spinFor(const Ready& ready) {
  // In nanoseconds. A spinning thread soon offers its core to others, and goes on long enough to
  // bridge the serial stretches of a model and the gap between two invocations.
  constexpr int64_t kYieldAfter = 20'000;
  constexpr int64_t kSleepAfter = 500'000;
  constexpr int kSpinsPerClockRead = 32;
  for (int64_t start = 0;;) {
    for (int i = 0; i < kSpinsPerClockRead; ++i) {
      if (ready()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#else
      __asm__ volatile("isb");
#endif
    }
    const int64_t now = nowNanos();
    if (start == 0) start = now;
    if (now - start > kSleepAfter) return false;
    if (now - start > kYieldAfter) ::sched_yield();
  }
}

/// Lets one thread sleep until another wakes it.
class Futex {
 public:
  /// May return early.
  template <typename Ready>
  void sleepUnless(const Ready& ready) {
    asleep_.store(1);
    if (!ready()) ::syscall(SYS_futex, &asleep_, FUTEX_WAIT_PRIVATE, 1, nullptr);
    asleep_.store(0, std::memory_order_relaxed);
  }

  /// Call after a sequentially consistent write that makes the sleeper ready.
  void wake() {
    if (asleep_.load() != 0 && asleep_.exchange(0) != 0)
      ::syscall(SYS_futex, &asleep_, FUTEX_WAKE_PRIVATE, 1);
  }

 private:
  std::atomic<uint32_t> asleep_ = 0;
};

}  // namespace heddle::runtime::tasks
