// An input or an output, as the user of a VM sees it.
#pragma once

#include <cstdint>
#include <span>
#include <utility>

#include "core/abi/kernel.h"
#include "runtime/devices/cpu_device.h"
#include "runtime/vm/slot.h"

namespace heddle::runtime {

/// Users see a port's slot itself if they and kernels can address the same memory, and it is not
/// staged. Otherwise they see a mirror, which is copied to or from the slot in each invocation.
class Port {
 public:
  Port(Device& device, Slot& slot) : device_(&device), slot_(&slot) {
    if (!device.sharesHostMemory()) host_ = openCpuDevice();
    isOutOfReach_ = host_ != nullptr;
  }

  const Slot& visible() const { return isMirrored() ? mirror_ : *slot_; }
  bool isBacked() const { return slot_->isBacked() && visible().isBacked(); }

  Status resize(size_t bytes) {
    const Status resized = slot_->resize(*device_, bytes);
    const Status mirrored = isMirrored() ? resizeMirror(bytes) : Status();
    return resized.ok() ? mirrored : resized;
  }

  /// Null memory ends the binding.
  void bind(std::span<std::byte> memory) {
    isOutOfReach_ =
        host_ && (reinterpret_cast<uintptr_t>(memory.data()) % HEDDLE_KERNEL_ALIGNMENT != 0 ||
                  !device_->holds(memory.data()));
    (isMirrored() ? *slot_ : mirror_).bind({});
    (isMirrored() ? mirror_ : *slot_).bind(memory);
    // If there is no memory to return to, the next invoke says so.
    (void)resize(slot_->size());
  }

  /// See Staging. What users see stays where it is.
  Status setStaged(bool isStaged) {
    if (std::exchange(isStaged_, isStaged) == isStaged || isOutOfReach_) return {};
    (isStaged ? mirror_ : *slot_) = std::exchange(isStaged ? *slot_ : mirror_, {});
    return resize(visible().size());
  }

  Status upload(Queue& queue) const {
    slot_->setOriginal(isMirrored() ? mirror_.data() : nullptr);
    return isMirrored() ? queue.copy(slot_->data(), mirror_.data(), slot_->size()) : Status();
  }

  /// Follows the size that the bytecode gave the slot. Does nothing more unless isBacked() then.
  Status download(Queue& queue) {
    if (!isMirrored()) return {};
    HEDDLE_TRY(resizeMirror(slot_->size()));
    return isBacked() ? queue.copy(mirror_.data(), slot_->data(), slot_->size()) : Status();
  }

 private:
  bool isMirrored() const { return isOutOfReach_ || isStaged_; }
  Status resizeMirror(size_t bytes) { return mirror_.resize(host_ ? *host_ : *device_, bytes); }

  Device* device_;
  Slot* slot_;
  std::shared_ptr<Device> host_;  ///< Null if the device shares the host's memory.
  Slot mirror_;
  bool isOutOfReach_;  ///< Whether kernels cannot address what users see.
  bool isStaged_ = false;
};

}  // namespace heddle::runtime
