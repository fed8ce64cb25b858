// The threads that run kernels and small tasks.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "core/base/function_ref.h"

namespace heddle::runtime {

struct Task {
  void (*function)(void*) = nullptr;
  void* argument = nullptr;
};

/// The right to use some of the process's worker threads, which all pools share. Loops that run at
/// the same time divide the cores in proportion to what they ask for. Every method may be called
/// from any thread. In a forked child the pool starts afresh, without its queued tasks.
class ThreadPool {
 public:
  /// Does units [begin, end). No two calls of one loop run at once with the same `thread`, which
  /// is below threadCount() and is 0 for the caller.
  using LoopBody = FunctionRef<void(int64_t begin, int64_t end, int thread)>;

  /// `threads` counts the caller, so it uses one worker fewer. It may exceed the cores. The
  /// workers run on `processors`, or with none given, wherever the pool's first user may.
  explicit ThreadPool(int threads, std::vector<int> processors = {});
  /// Finishes all tasks first.
  ~ThreadPool();

  int threadCount() const { return threadCount_; }

  /// Covers [0, units) with calls of `body`, and returns when all have. `cost` estimates the whole
  /// loop in nanoseconds on one core. A cheap loop runs on the caller alone, as does one that
  /// starts while another is using the pool.
  void parallelFor(int64_t units, int64_t cost, LoopBody body);

  /// Queues a task for a worker. With no worker, it runs during drain().
  void submit(Task task);

  /// Runs queued tasks until all have finished, also those that they submit. Not for use in one.
  void drain();

 private:
  class State;

  int threadCount_;
  std::vector<int> processors_;
  std::atomic<State*> state_ = nullptr;
};

}  // namespace heddle::runtime
