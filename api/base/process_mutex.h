// A mutex that a forked child can take although one of its parent's threads held it.
#pragma once

#include <unistd.h>

#include <atomic>

namespace heddle::loader {

/// What it guards must be usable at whatever moment a fork comes.
class ProcessMutex {
 public:
  void lock() {
    const int self = getpid();
    while (holder_.exchange(self, std::memory_order_acquire) == self) holder_.wait(self);
  }

  void unlock() {
    holder_.store(0);
    holder_.notify_all();
  }

 private:
  std::atomic<int> holder_ = 0;
};

}  // namespace heddle::loader
