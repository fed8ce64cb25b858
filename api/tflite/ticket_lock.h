// A lock that threads get in the order in which they asked.
#pragma once

#include <atomic>
#include <cstdint>
#include <thread>

#include "runtime/tasks/threads.h"

namespace heddle::tflite {

class TicketLock {
 public:
  /// Gives false where it would wait for ever: this thread holds it already, or the process was
  /// forked while another did.
  bool lock() {
    const uint64_t forks = runtime::forkCount();
    if (forks_.load(std::memory_order_acquire) != forks) [[unlikely]] {
      if (next_ != serving_ && forks_ != forks) return false;
      forks_ = forks;
    }
    const std::thread::id self = std::this_thread::get_id();
    if (owner_.load(std::memory_order_relaxed) == self) return false;
    const uint32_t ticket = next_++;
    for (uint32_t now = serving_; now != ticket; now = serving_) serving_.wait(now);
    owner_.store(self, std::memory_order_relaxed);
    return true;
  }

  void unlock() {
    owner_.store({}, std::memory_order_relaxed);
    if (++serving_ != next_) serving_.notify_all();
  }

 private:
  std::atomic<uint32_t> next_ = 0;
  std::atomic<uint32_t> serving_ = 0;
  std::atomic<std::thread::id> owner_;
  std::atomic<uint64_t> forks_ = runtime::forkCount();
};

}  // namespace heddle::tflite
