// What the VM needs of a device. A driver implements these classes, and passes the driver tests.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/file.h"
#include "core/base/status.h"
#include "runtime/tasks/thread_pool.h"

namespace heddle::runtime {

/// Memory that kernels can address, aligned to HEDDLE_KERNEL_ALIGNMENT. The last copy frees it.
using Buffer = std::shared_ptr<std::byte>;

/// Loaded kernels. Queues of the same device may run them at the same time.
class Executable {
 public:
  struct Arity {
    uint32_t bindings;
    uint32_t sizes;
  };

  virtual ~Executable() = default;
  virtual uint32_t kernelCount() const = 0;
  virtual Arity arity(uint32_t kernel) const = 0;
};

/// Told which thread ran which stretch of a dispatch, from that thread.
using ShareObserver = std::function<void(int thread, int64_t startNanos, int64_t endNanos)>;

/// One launch of a kernel; see core/abi/kernel.h. The arrays need only outlive the call.
struct Dispatch {
  const Executable* executable;
  uint32_t kernel;
  void* const* bindings;
  const int64_t* sizes;
  int64_t units;
  int64_t cost;  ///< Estimated nanoseconds on one CPU core.
  const ShareObserver* observer = nullptr;
};

/// A point in a queue's work.
class Event {
 public:
  virtual ~Event() = default;
  /// Blocks the host until the work before that point is done.
  virtual Status wait() = 0;
};

/// The event of a queue whose work is done by the time it is recorded.
class ReachedEvent final : public Event {
 public:
  Status wait() override { return {}; }
};

/// Runs work in the order given, perhaps after the call returns. For one thread at a time.
class Queue {
 public:
  virtual ~Queue() = default;

  virtual Status dispatch(const Dispatch& dispatch) = 0;
  /// The two sides are the same or do not overlap. Either may be host memory, which is read before
  /// this returns, or written before finish() does.
  virtual Status copy(void* to, const void* from, size_t bytes) = 0;
  virtual Status zero(void* to, size_t bytes) = 0;

  virtual Result<std::unique_ptr<Event>> record() = 0;
  /// Holds back later work until `event`, from any queue of this device, is reached.
  virtual Status waitFor(Event& event) = 0;
  /// Blocks the host until all work is done, and gives the thread back as it was found.
  virtual Status finish() = 0;
};

/// Safe to use from several threads.
class Device {
 public:
  virtual ~Device() = default;

  /// The driver's name, which selects a module's executables.
  virtual std::string_view driver() const = 0;
  /// Its number among its driver's devices, where there are several.
  virtual int ordinal() const { return -1; }
  /// The best target to compile for, if `--target` names none.
  virtual std::string target() const { return "host"; }

  /// If not, the host reaches the device's memory only through a queue's copies.
  virtual bool sharesHostMemory() const { return true; }
  /// Whether kernels can use the memory at `address` in place, whoever allocated it.
  virtual bool holds(const void* address) const { return true; }

  /// Zeroed memory; never null, even for no bytes.
  virtual Result<Buffer> allocate(size_t bytes) = 0;
  /// Makes read-only host bytes addressable, perhaps in place: they must outlive the buffer.
  virtual Result<Buffer> import(Bytes bytes) = 0;

  /// Fails with kUnsupported, naming what is missing, if this device cannot run `target`.
  virtual Result<std::unique_ptr<Executable>> load(std::string_view target, Bytes code) = 0;

  /// The queue does its host work on `pool`, which must outlive it.
  virtual Result<std::unique_ptr<Queue>> createQueue(ThreadPool& pool) = 0;
};

/// Drivers by name. A new registry holds the built-in ones.
class DriverRegistry {
 public:
  using Driver = std::function<Result<std::shared_ptr<Device>>()>;

  DriverRegistry();

  /// Fails if the name is taken.
  Status add(const std::string& name, Driver driver);
  /// "cuda:N" is the GPU with that number, and "cuda" the first.
  Result<std::shared_ptr<Device>> open(const std::string& name) const;
  std::vector<std::string> names() const;

 private:
  std::map<std::string, Driver> drivers_;
};

}  // namespace heddle::runtime
