// One GPU: the driver's functions, its primary context, and its memory.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "core/base/function_ref.h"
#include "runtime/devices/cuda/driver_abi.h"
#include "runtime/devices/device.h"

/// Calls a driver function, and gives a Status that names it and the GPU.
#define HEDDLE_CUDA(gpu, function, ...) (gpu).check(#function, (gpu).api().function(__VA_ARGS__))

namespace heddle::runtime::cuda {

/// Owns a driver object, whose destruction is checked too.
template <typename Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

/// Safe to use from several threads. All that it hands out keeps it alive.
class Gpu : public std::enable_shared_from_this<Gpu> {
 public:
  /// What the driver knows of an address.
  struct Place {
    bool isOnDevice = false;
    int ordinal = 0;
    uint64_t allocation = 0;  ///< Never the same for two, even at one address.
  };
  /// Memory that was given up while a queue may still have had work on it.
  using Retained = std::vector<Buffer>;

  /// Fails with kUnavailable, saying why, if there is no driver or no such GPU.
  static Result<std::shared_ptr<Gpu>> open(int ordinal);
  ~Gpu();

  const abi::Functions& api() const { return api_; }
  abi::Context context() const { return context_; }
  int ordinal() const { return ordinal_; }
  const std::string& name() const { return name_; }
  int capabilityMajor() const { return major_; }
  int capabilityMinor() const { return minor_; }
  /// Such as 12040 for CUDA 12.4.
  int driverVersion() const { return driverVersion_; }
  int multiprocessors() const { return multiprocessors_; }

  Status check(const char* function, abi::Code code) const;
  /// For a failure that no caller can be given: prints it, unless it follows from an earlier one.
  void warn(FunctionRef<Status()> work) const;
  /// Makes the GPU's context current for `work`, and then restores the thread's own.
  Status inContext(FunctionRef<Status()> work) const;

  template <typename Handle>
  Owned<Handle> own(Handle handle, const char* function, abi::Code (*destroy)(Handle)) {
    return {handle, [self = shared_from_this(), function, destroy](Handle object) {
              self->warn([&] {
                return self->inContext([&] { return self->check(function, destroy(object)); });
              });
            }};
  }

  Result<Owned<abi::Stream>> createStream();
  Result<Owned<abi::Event>> createEvent(int flags);

  /// Holds `contents`, or else zeros.
  Result<Buffer> allocate(size_t bytes, const void* contents = nullptr);
  /// Host memory that copies reach without the host's help.
  Result<Buffer> allocatePinned(size_t bytes);
  Result<Place> locate(const void* address) const;

  /// Between these two, freed memory goes to `retained` and not back to the driver.
  void beginWork(Retained& retained);
  void endWork(Retained& retained);

 private:
  Status initialize();
  void release(const Buffer& memory);

  std::shared_ptr<void> library_;
  abi::Functions api_;
  int ordinal_ = 0;
  int device_ = 0;
  abi::Context context_ = nullptr;
  abi::Stream setupStream_ = nullptr;  ///< Fills new memory.
  std::string name_;
  int driverVersion_ = 0;
  int major_ = 0;
  int minor_ = 0;
  int multiprocessors_ = 0;
  /// The driver has reported a fault that no later call recovers from, or has shut down.
  mutable std::atomic<bool> isLost_ = false;
  std::mutex mutex_;
  std::vector<Retained*> working_;
};

}  // namespace heddle::runtime::cuda
