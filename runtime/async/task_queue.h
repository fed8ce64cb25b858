// A double-ended queue of tasks that several threads share.
#pragma once

#include <algorithm>
#include <atomic>
#include <deque>
#include <mutex>
#include <span>
#include <thread>

#include "runtime/tasks/thread_pool.h"

namespace heddle::runtime {

class alignas(64) TaskQueue {
 public:
  /// Sequentially consistent with `push`, so a thread that announces that it is about to sleep and
  /// then finds the queue empty will be seen by the next one that pushes.
  bool empty() const { return size_.load() == 0; }

  void push(std::span<const Task> tasks) {
    const std::lock_guard lock(lock_);
    for (const Task& task : tasks) tasks_.push_back(task);
    size_.store(tasks_.size());
  }

  /// Gives an empty task if there is none.
  Task takeNewest() {
    if (empty()) return {};
    const std::lock_guard lock(lock_);
    if (tasks_.empty()) return {};
    const Task task = tasks_.back();
    tasks_.pop_back();
    size_.store(tasks_.size(), std::memory_order_relaxed);
    return task;
  }

  /// Moves the older half of the tasks, or as many as fit, into `room`, and returns that part.
  std::span<Task> takeOldest(std::span<Task> room) {
    if (empty()) return {};
    const std::lock_guard lock(lock_);
    const size_t count = std::min(room.size(), (tasks_.size() + 1) / 2);
    std::copy_n(tasks_.begin(), count, room.begin());
    tasks_.erase(tasks_.begin(), tasks_.begin() + count);
    size_.store(tasks_.size(), std::memory_order_relaxed);
    return room.first(count);
  }

 private:
  /// It is held for nanoseconds, so sleeping on it would cost far more than waiting.
  class SpinLock {
   public:
    void lock() {
      while (held_.exchange(true, std::memory_order_acquire)) {
        for (int spins = 0; held_.load(std::memory_order_relaxed); ++spins) {
          if (spins > kSpinsBeforeYield) std::this_thread::yield();
        }
      }
    }
    void unlock() { held_.store(false, std::memory_order_release); }

   private:
    static constexpr int kSpinsBeforeYield = 2000;
    std::atomic<bool> held_ = false;
  };

  SpinLock lock_;
  std::atomic<size_t> size_ = 0;
  std::deque<Task> tasks_;
};

}  // namespace heddle::runtime
