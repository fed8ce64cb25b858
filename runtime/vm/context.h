// The threads and the device on which instances run.
#pragma once

#include <algorithm>
#include <memory>
#include <string>

#include "core/base/status.h"
#include "core/targets/cpu_target.h"
#include "runtime/devices/device.h"
#include "runtime/tasks/thread_pool.h"

namespace heddle::runtime {

struct ContextOptions {
  /// Counting the caller; 0 for every core. More than that would only get in each other's way, so
  /// it is also the most that a context uses.
  int threads = 1;
  std::string device = "cpu";
};

/// Cheap to make. Instances may share one, but only one at a time gets its workers.
class Context {
 public:
  static Result<std::shared_ptr<Context>> create(const ContextOptions& options,
                                                 const DriverRegistry& drivers = {}) {
    HEDDLE_ASSIGN(std::shared_ptr<Device> device, drivers.open(options.device));
    return std::make_shared<Context>(std::move(device), threadsFor(options.threads));
  }

  /// The number that a value of ContextOptions::threads stands for.
  static int threadsFor(int wanted) {
    const int cores = availableCores();
    return wanted > 0 ? std::min(wanted, cores) : cores;
  }

  /// Uses exactly this many threads.
  Context(std::shared_ptr<Device> device, int threads)
      : device_(std::move(device)), pool_(threads) {}

  const std::shared_ptr<Device>& device() const { return device_; }
  ThreadPool& pool() { return pool_; }

 private:
  std::shared_ptr<Device> device_;
  ThreadPool pool_;
};

}  // namespace heddle::runtime
