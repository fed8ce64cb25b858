// State that a forked child must not use: its threads are gone, and may have held its locks.
#pragma once

#include <atomic>
#include <memory>

#include "runtime/tasks/threads.h"

namespace heddle::runtime::tasks {

class ProcessLocal {
 public:
  bool isOfThisProcess() const { return birth_ == forkCount(); }

 private:
  uint64_t birth_ = forkCount();
};

/// What `place` points to, which is made first if there is nothing. A parent's is abandoned.
template <typename T, typename... Arguments>
T& madeInThisProcess(std::atomic<T*>& place, const Arguments&... arguments) {
  T* current = place.load(std::memory_order_acquire);
  if (current != nullptr && current->isOfThisProcess()) return *current;
  auto fresh = std::make_unique<T>(arguments...);
  return place.compare_exchange_strong(current, fresh.get()) ? *fresh.release() : *current;
}

}  // namespace heddle::runtime::tasks
