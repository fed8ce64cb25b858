// One parallel loop. It is cut into one contiguous part for each thread, and each part into a few
// shares. A thread takes shares from the front of its own part, so that consecutive loops keep
// their data on one core, and then from the back of others', so that an absent thread holds nobody
// up.
#pragma once

#include <optional>
#include <span>

#include "runtime/tasks/thread_pool.h"
#include "runtime/tasks/waiting.h"

namespace heddle::runtime::tasks {

/// The shares of one part that nobody has claimed yet.
class ShareRange {
 public:
  void offer(uint32_t first, uint32_t end) {
    range_.store(first | end << kBits, std::memory_order_release);
  }
  bool any() const { return !isEmpty(range_.load()); }
  std::optional<uint32_t> claim(bool fromFront);

 private:
  static constexpr uint32_t kBits = 16;
  static constexpr uint32_t kMask = (1 << kBits) - 1;
  static bool isEmpty(uint32_t range) { return (range & kMask) == range >> kBits; }

  std::atomic<uint32_t> range_ = 0;
};

class Loop;

/// Where a worker finds its part of a loop. It outlives the loop.
struct Mailbox {
  alignas(kCacheLine) ShareRange shares;
  /// A worker may read these, and the loop, only while it holds a share that it has not reported
  /// finished: that keeps the loop alive.
  Loop* loop = nullptr;
  int part = 0;

  alignas(kCacheLine) Futex worker;
  /// For the loop's caller, if this is its first helper.
  alignas(kCacheLine) Futex caller;
};

class Loop {
 public:
  /// The most threads that a loop is worth.
  static int64_t usefulThreads(int64_t units, int64_t cost);

  /// There is at least one helper. `affinity` is where they should run.
  Loop(int64_t units, int64_t cost, ThreadPool::LoopBody body, std::span<Mailbox* const> helpers,
       const cpu_set_t& affinity);

  const cpu_set_t& affinity() const { return affinity_; }

  /// Offers the parts, and returns when all are done.
  void lead();
  /// For a worker that has claimed `share` of its own part. The loop may be gone on return.
  void help(int part, uint32_t share);

 private:
  int parts() const { return static_cast<int>(helpers_.size()) + 1; }
  int64_t partStart(int part) const;
  void wakeChildren(int part) const;
  void runShare(int part, uint32_t share, int thread) const;
  /// Runs the unclaimed shares of a part, and counts them.
  uint32_t runRest(int part, int thread);

  // In one cache line, which is all that a worker must fetch.
  alignas(kCacheLine) ThreadPool::LoopBody body_;
  int64_t units_;
  std::span<Mailbox* const> helpers_;
  const cpu_set_t& affinity_;
  Futex& caller_;
  uint32_t sharesPerPart_ = 1;
  ShareRange callerShares_;

  alignas(kCacheLine) std::atomic<uint32_t> unfinished_;
};

}  // namespace heddle::runtime::tasks
