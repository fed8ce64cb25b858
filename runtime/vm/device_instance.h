// The instance of one device of a mesh, whose run can be suspended. For this folder's own use.
#pragma once

#include <memory>
#include <span>

#include "runtime/vm/communicator.h"
#include "runtime/vm/instance.h"

namespace heddle::runtime {

/// Its ports hold blocks, although their views have the shapes of whole tensors.
class DeviceInstance : public Instance {
 public:
  static Result<std::unique_ptr<DeviceInstance>> create(std::shared_ptr<ThreadPool> pool,
                                                        std::shared_ptr<const Module> module,
                                                        const CallResolver& resolver,
                                                        const Seat& seat);

  enum class Progress : uint8_t { kStuck, kSuspended, kDone };

  /// An invoke is a begin, then resumes until one is done or fails, and then an end, which waits
  /// for the queue. kStuck says that the program is at the same kAwait as before.
  virtual Status begin(size_t entry) = 0;
  virtual Result<Progress> resume() = 0;
  virtual Status end(const Status& ran) = 0;

  /// Whether the run has neither ended nor stopped at a collective. For any thread.
  virtual bool isComputing() const = 0;

  /// An output's block in the device's memory, which output() may only mirror.
  virtual std::span<std::byte> outputOnDevice(size_t entry, size_t position) const = 0;
  /// Copy a variable's block, wherever it is.
  virtual Status readVariable(size_t index, std::byte* host) = 0;
  virtual Status writeVariable(size_t index, const std::byte* host) = 0;

  /// These describe the last run. The cost is that of its dispatches.
  virtual int64_t cost() const = 0;
  /// Null if the module has no collectives.
  virtual const Communicator* communicator() const = 0;
};

/// The first variant for the mesh at `mesh` that takes these shapes.
Result<const Variant*> selectVariant(const Function& function, const EntryPoint& ports,
                                     std::span<const Shape> shapes, uint32_t mesh);

}  // namespace heddle::runtime
