// The process's worker threads, which every ThreadPool borrows from.
#pragma once

#include <pthread.h>

#include <array>
#include <mutex>
#include <vector>

#include "runtime/tasks/loop.h"
#include "runtime/tasks/process_local.h"

namespace heddle::runtime::tasks {

/// What the workers know of a ThreadPool.
class Borrower {
 public:
  /// The given processors, or else those of the thread which made this. A worker takes it on while
  /// it works here.
  const cpu_set_t& affinity() const { return affinity_; }

  /// Runs a queued task. If there is none, it clears `assignment`, and may then be destroyed.
  virtual void runTask(std::atomic<Borrower*>& assignment) = 0;

 protected:
  explicit Borrower(std::span<const int> processors) {
    if (processors.empty()) ::sched_getaffinity(0, sizeof(affinity_), &affinity_);
    for (const int processor : processors) CPU_SET(processor, &affinity_);
  }
  ~Borrower() = default;

 private:
  cpu_set_t affinity_ = {};
};

/// Threads start when first needed, and end with the last borrower. A loop leases them for as long
/// as it runs, so borrowers that take turns use the same few.
class Workers : public ProcessLocal {
 public:
  static Workers& ofThisProcess();

  void add(const Borrower& borrower);
  void remove();

  /// Counts the threads that a running loop would like, while it lives.
  class Demand {
   public:
    Demand(Workers& workers, int threads);
    Demand(const Demand&) = delete;
    ~Demand();

    /// The loop's proportion of `cores`, if all loops together want more than that.
    int fairShare(int cores) const;

   private:
    Workers& workers_;
    int threads_;
    /// A loop inside another runs on a thread that is counted already.
    bool isNested_;
    int total_;
  };

  /// What the borrowers' affinities, together, and the CPU quota allow.
  int cores() const { return cores_.load(std::memory_order_relaxed); }

  /// Adds up to `count` free workers to `leased`, those that the borrower last had first.
  /// It starts more while the process has fewer than `most`.
  void lease(const Borrower& borrower, size_t count, size_t most, std::vector<Mailbox*>& leased);
  static void release(std::vector<Mailbox*>& leased);

  /// Has one more worker run the borrower's tasks. A task may block, so this starts a thread if all
  /// are taken. Gives false if the system refuses.
  bool assign(Borrower& borrower);

 private:
  struct Worker;
  static constexpr size_t kMostWorkers = CPU_SETSIZE;

  /// Offers workers until `take` has accepted `count`, and says how many it did: those that the
  /// borrower last had, and then others that are idle.
  template <typename Take>
  size_t search(const Borrower& borrower, size_t count, const Take& take);
  /// Gives false if there are `most` already, or the system refuses.
  bool start(size_t most);

  std::atomic<size_t> started_ = 0;
  std::atomic<int> cores_ = 1;
  /// Kept when their threads end: a late wake-up may still reach one.
  std::array<Worker*, kMostWorkers> workers_ = {};
  /// Apart from the workers, and seldom written, so that a search disturbs nobody.
  std::array<std::atomic<const Borrower*>, kMostWorkers> lastBorrowers_ = {};

  alignas(kCacheLine) std::atomic<int> demand_ = 0;

  alignas(kCacheLine) std::mutex mutex_;  ///< For starting and ending threads, and all below.
  size_t borrowers_ = 0;
  cpu_set_t affinities_ = {};
  std::atomic<bool> refused_ = false;
};

}  // namespace heddle::runtime::tasks
