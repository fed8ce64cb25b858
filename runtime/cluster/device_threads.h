// A process's threads, divided among its devices.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "core/abi/cluster.h"
#include "core/base/function_ref.h"
#include "runtime/tasks/thread_pool.h"

namespace heddle::runtime {

/// A *lane* is one thread that runs the programs of some neighbouring devices in turn, and a pool
/// with the lane's share of the other threads, for their kernels.
class DeviceThreads {
 public:
  /// `processors` are those that the process may use, close ones together; empty if not known.
  DeviceThreads(int threads, size_t devices, std::span<const HeddleProcessor> processors);

  size_t laneCount() const { return pools_.size(); }
  size_t laneOf(size_t device) const { return device * laneCount() / devices_; }
  ThreadPool& poolOf(size_t device) { return *pools_[laneOf(device)]; }

  /// Covers the lanes with calls of `body`, all at once if the threads turn up. The first runs on
  /// the caller. A call has several lanes if other work leaves too few cores for one each.
  void run(FunctionRef<void(size_t begin, size_t end)> body);

  /// The processors of part `index` of `count`. Parts share one if there are too few.
  static std::span<const HeddleProcessor> shareOf(std::span<const HeddleProcessor> processors,
                                                  size_t index, size_t count);

 private:
  size_t devices_;
  ThreadPool lanes_;
  std::vector<std::unique_ptr<ThreadPool>> pools_;
  /// For each lane, the processors that its threads are bound to while they work for it, if any.
  std::vector<std::vector<int>> homes_;
};

}  // namespace heddle::runtime
