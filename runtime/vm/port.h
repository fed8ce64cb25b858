// An input or an output, as the user of an instance sees it.
#pragma once

#include <cstdint>
#include <span>

#include "core/abi/kernel.h"
#include "runtime/devices/cpu_device.h"
#include "runtime/vm/slot.h"

namespace heddle::runtime {

/// Users see a port's slot itself if they and kernels can address the same memory. Otherwise they
/// see a mirror of it, which is copied to or from the device in each invocation.
class Port {
 public:
  Port(Device& device, Slot& slot) : device_(&device), slot_(&slot) {
    if (!device.sharesHostMemory()) host_ = openCpuDevice();
    isMirrored_ = host_ != nullptr;
  }

  const Slot& visible() const { return isMirrored_ ? mirror_ : *slot_; }
  bool isBacked() const { return slot_->isBacked() && visible().isBacked(); }

  Status resize(size_t bytes) {
    const Status resized = slot_->resize(*device_, bytes);
    const Status mirrored = isMirrored_ ? mirror_.resize(*host_, bytes) : Status();
    return resized.ok() ? mirrored : resized;
  }

  /// Null memory ends the binding.
  void bind(std::span<std::byte> memory) {
    if (host_) {
      isMirrored_ = reinterpret_cast<uintptr_t>(memory.data()) % HEDDLE_KERNEL_ALIGNMENT != 0 ||
                    !device_->holds(memory.data());
      (isMirrored_ ? *slot_ : mirror_).bind({});
    }
    (isMirrored_ ? mirror_ : *slot_).bind(memory);
    // If there is no memory to return to, the next invoke says so.
    (void)resize(slot_->size());
  }

  Status upload(Queue& queue) const {
    return isMirrored_ ? queue.copy(slot_->data(), mirror_.data(), slot_->size()) : Status();
  }

  /// Follows the size that the bytecode gave the slot. Does nothing more unless isBacked() then.
  Status download(Queue& queue) {
    if (!isMirrored_) return {};
    HEDDLE_TRY(mirror_.resize(*host_, slot_->size()));
    return isBacked() ? queue.copy(mirror_.data(), slot_->data(), slot_->size()) : Status();
  }

 private:
  Device* device_;
  Slot* slot_;
  std::shared_ptr<Device> host_;  ///< Null if the device shares the host's memory.
  Slot mirror_;
  bool isMirrored_;
};

}  // namespace heddle::runtime
