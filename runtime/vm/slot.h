// A piece of memory that bytecode addresses.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "core/base/status.h"
#include "runtime/devices/device.h"

namespace heddle::runtime {

/// Owns memory that grows on demand, unless it is bound to someone else's.
class Slot {
 public:
  std::byte* data() const { return data_; }
  size_t size() const { return size_; }
  /// False if bound memory is smaller than the size, or if the memory could not grow.
  bool isBacked() const { return size_ <= capacity_; }
  size_t capacity() const { return capacity_; }
  /// All that it may write to.
  Bytes extent() const { return {data_, capacity_}; }

  /// Null memory ends the binding; the slot then has none until it is resized.
  void bind(std::span<std::byte> memory) {
    if (memory.data() == nullptr && owned_) return;
    owned_.reset();
    data_ = memory.data();
    capacity_ = memory.size();
  }

  /// Binds, and takes the memory's size.
  void alias(std::span<std::byte> memory) {
    bind(memory);
    size_ = memory.size();
  }

  /// The contents are lost if the memory grows. Bound memory does not: see isBacked().
  Status resize(Device& device, size_t bytes) {
    size_ = bytes;
    if (data_ != nullptr && (bytes <= capacity_ || !owned_)) return {};
    // A size that grew once, as in a loop, is likely to grow again.
    const size_t capacity = std::max(bytes, capacity_ + capacity_ / 2);
    owned_.reset();
    data_ = nullptr;
    capacity_ = 0;
    HEDDLE_ASSIGN(owned_, device.allocate(capacity));
    data_ = owned_.get();
    capacity_ = capacity;
    return {};
  }

  /// The host's memory that the slot was filled from for this invocation, or null.
  const std::byte* original() const { return original_; }
  void setOriginal(const std::byte* bytes) { original_ = bytes; }

 private:
  std::byte* data_ = nullptr;
  size_t size_ = 0;
  size_t capacity_ = 0;
  Buffer owned_;
  const std::byte* original_ = nullptr;
};

}  // namespace heddle::runtime
