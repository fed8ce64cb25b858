// One device's memory, as tensors use it.
#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <span>
#include <unordered_map>
#include <vector>

#include "api/tensor/array.h"
#include "runtime/devices/device.h"

namespace heddle::tensor::internal {

/// Safe to use from several threads.
class Memory : public std::enable_shared_from_this<Memory> {
 public:
  explicit Memory(std::shared_ptr<runtime::Device> device) : device_(std::move(device)) {}

  const std::shared_ptr<runtime::Device>& device() const { return device_; }
  bool isHost() const { return device_->sharesHostMemory(); }

  /// Holds any bytes. A loop asks for the same sizes again and again, so freed blocks are kept.
  Result<runtime::Buffer> allocate(size_t bytes);
  /// Either side may be host memory.
  Status copy(void* to, const void* from, size_t bytes);
  /// `block` itself if the host can read it, or else a copy.
  Result<runtime::Buffer> onHost(const runtime::Buffer& block, size_t bytes);

 private:
  void release(runtime::Buffer block, size_t bytes);

  std::shared_ptr<runtime::Device> device_;

  std::mutex poolMutex_;
  std::unordered_map<size_t, std::vector<runtime::Buffer>> pool_;
  size_t pooledBytes_ = 0;
  size_t liveBytes_ = 0;

  std::mutex queueMutex_;
  runtime::ThreadPool caller_{1};
  std::unique_ptr<runtime::Queue> queue_;
};

/// Zeroed.
Result<runtime::Buffer> allocateHost(size_t bytes);

inline size_t elementBytes(ElementType type) { return bitsOf(type) / 8; }
/// The strides of a row-major array.
Shape denseStrides(ShapeView shape);

/// Fails if `array` is malformed, or of a type that tensors do not have.
Status checkArray(const Array& array);
/// `array` itself if it is in host memory, or else a copy.
Result<Array> onHost(const Array& array);
/// A part of `array`, without a copy.
Array viewOf(const Array& array, ShapeView offset, ShapeView shape);
/// Copies a host array to the corner of a dense one of shape `into`, which is no smaller.
void copyElements(const Array& from, std::byte* to, ShapeView into);
/// One element of host memory.
double readDouble(ElementType type, const std::byte* element);

}  // namespace heddle::tensor::internal
