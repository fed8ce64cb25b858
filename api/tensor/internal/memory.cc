// Device memory, and the handling of arrays in it.
#include "api/tensor/internal/memory.h"

#include <algorithm>
#include <cstring>

#include "core/flat/function.h"
#include "core/types/storage_types.h"
#include "runtime/devices/cpu_device.h"

namespace heddle::tensor {
namespace internal {
namespace {

/// The pool holds this much, or as much as is in use, whichever is more.
constexpr size_t kLeastPoolBytes = size_t{256} << 20;

struct StridedCopy {
  ShapeView shape;
  ShapeView fromStrides;
  ShapeView toStrides;
  int64_t width;     ///< Of an element.
  size_t outerRank;  ///< The dimensions from here on are one run on both sides.
  size_t runBytes;
  bool isBool;

  void run(const std::byte* from, std::byte* to, size_t dim) const {
    if (dim == outerRank && isBool) {
      // To NumPy any byte but 0 is true. Kernels and files take only 1.
      std::transform(from, from + runBytes, to,
                     [](std::byte byte) { return std::byte{byte != std::byte{0}}; });
      return;
    }
    if (dim == outerRank) {
      std::memcpy(to, from, runBytes);
      return;
    }
    for (int64_t i = 0; i < shape[dim]; ++i) {
      run(from + i * fromStrides[dim] * width, to + i * toStrides[dim] * width, dim + 1);
    }
  }
};

}  // namespace

Result<runtime::Buffer> Memory::allocate(size_t bytes) {
  runtime::Buffer block;
  {
    const std::lock_guard lock(poolMutex_);
    if (const auto found = pool_.find(bytes); found != pool_.end() && !found->second.empty()) {
      block = std::move(found->second.back());
      found->second.pop_back();
      pooledBytes_ -= bytes;
      liveBytes_ += bytes;
    }
  }
  if (!block) {
    Result<runtime::Buffer> fresh = device_->allocate(bytes);
    const std::lock_guard lock(poolMutex_);
    if (!fresh.ok()) {
      pool_.clear();
      pooledBytes_ = 0;
      fresh = device_->allocate(bytes);
    }
    HEDDLE_ASSIGN(block, std::move(fresh));
    liveBytes_ += bytes;
  }
  std::byte* data = block.get();
  return runtime::Buffer(data, [self = shared_from_this(), block = std::move(block), bytes](
                                   std::byte*) mutable { self->release(std::move(block), bytes); });
}

void Memory::release(runtime::Buffer block, size_t bytes) {
  const std::lock_guard lock(poolMutex_);
  liveBytes_ -= bytes;
  const size_t limit = std::max(kLeastPoolBytes, liveBytes_);
  if (pooledBytes_ + bytes > limit) {
    pool_.clear();
    pooledBytes_ = 0;
  }
  if (bytes > limit) return;
  pool_[bytes].push_back(std::move(block));
  pooledBytes_ += bytes;
}

Status Memory::copy(void* to, const void* from, size_t bytes) {
  if (bytes == 0) return {};
  const std::lock_guard lock(queueMutex_);
  if (!queue_) {
    HEDDLE_ASSIGN(queue_, device_->createQueue(caller_));
  }
  HEDDLE_TRY(queue_->copy(to, from, bytes));
  return queue_->finish();
}

Result<runtime::Buffer> Memory::onHost(const runtime::Buffer& block, size_t bytes) {
  if (isHost()) return block;
  HEDDLE_ASSIGN(runtime::Buffer mirror, allocateHost(bytes));
  HEDDLE_TRY(copy(mirror.get(), block.get(), bytes));
  return mirror;
}

Result<runtime::Buffer> allocateHost(size_t bytes) {
  return runtime::openCpuDevice()->allocate(bytes);
}

Shape denseStrides(ShapeView shape) {
  Shape strides(shape.size(), 1);
  for (size_t dim = shape.size(); dim-- > 1;) strides[dim - 1] = strides[dim] * shape[dim];
  return strides;
}

Status checkArray(const Array& array) {
  const ElementType type = array.type;
  if (type != ElementType::kBool && !flat::isInexact(type) && !flat::isInteger(type)) {
    return unsupported("tensors cannot hold {}", nameOf(type));
  }
  HEDDLE_ASSIGN(const int64_t bytes, byteSize(type, array.shape));
  if (!array.strides.empty() && array.strides.size() != array.shape.size()) {
    return invalidArgument("an array of {} has {} strides", formatShape(array.shape),
                           array.strides.size());
  }
  return bytes != 0 && array.data == nullptr ? invalidArgument("an array has no data") : Status();
}

Result<Array> onHost(const Array& array) {
  HEDDLE_TRY(checkArray(array));
  Array result = array;
  result.cudaDevice = -1;
  if (array.cudaDevice < 0 || array.size() == 0) return result;
  // The stretch of memory that holds all its elements.
  const auto width = static_cast<int64_t>(elementBytes(array.type));
  const Shape strides = array.elementStrides();
  int64_t low = 0;
  int64_t high = width;
  for (size_t dim = 0; dim < strides.size(); ++dim) {
    (strides[dim] < 0 ? low : high) += strides[dim] * (array.shape[dim] - 1) * width;
  }
  HEDDLE_ASSIGN(auto device,
                runtime::DriverRegistry().open(fmt::format("cuda:{}", array.cudaDevice)));
  HEDDLE_ASSIGN(const runtime::Buffer mirror, allocateHost(high - low));
  HEDDLE_TRY(Memory(std::move(device))
                 .copy(mirror.get(), static_cast<const std::byte*>(array.data) + low, high - low));
  result.data = mirror.get() - low;
  result.owner = mirror;
  return result;
}

Array viewOf(const Array& array, ShapeView offset, ShapeView shape) {
  Array view = array;
  view.strides = array.elementStrides();
  view.shape.assign(shape.begin(), shape.end());
  if (view.size() == 0) return view;
  int64_t skipped = 0;
  for (size_t dim = 0; dim < offset.size(); ++dim) skipped += offset[dim] * view.strides[dim];
  view.data = static_cast<const std::byte*>(array.data) +
              skipped * static_cast<int64_t>(elementBytes(array.type));
  return view;
}

void copyElements(const Array& from, std::byte* to, ShapeView into) {
  if (from.size() == 0) return;
  const Shape fromStrides = from.elementStrides();
  const Shape toStrides = denseStrides(into);
  size_t dim = from.shape.size();
  int64_t run = 1;
  while (dim > 0 &&
         (from.shape[dim - 1] == 1 || (fromStrides[dim - 1] == run && toStrides[dim - 1] == run))) {
    run *= from.shape[--dim];
  }
  const size_t width = elementBytes(from.type);
  StridedCopy{from.shape,
              fromStrides,
              toStrides,
              static_cast<int64_t>(width),
              dim,
              run * width,
              from.type == ElementType::kBool}
      .run(static_cast<const std::byte*>(from.data), to, 0);
}

double readDouble(ElementType type, const std::byte* element) {
  double number = 0;
  withStorage(type, [&](auto value) {
    std::memcpy(&value, element, sizeof(value));
    number = static_cast<double>(value);
  });
  return number;
}

}  // namespace internal

int64_t Array::size() const {
  const Result<int64_t> count = elementCount(shape);
  return count.ok() ? *count : 0;
}

Shape Array::elementStrides() const {
  return strides.empty() ? internal::denseStrides(shape) : strides;
}

bool Array::isDense() const {
  const Shape dense = internal::denseStrides(shape);
  for (size_t dim = 0; dim < std::min(strides.size(), shape.size()); ++dim) {
    if (shape[dim] != 1 && strides[dim] != dense[dim]) return size() == 0;
  }
  return true;
}

Result<std::vector<double>> Array::toDoubles() const {
  HEDDLE_TRY(internal::checkArray(*this));
  if (flat::isComplex(type)) return invalidArgument("a complex number is no double");
  const size_t width = internal::elementBytes(type);
  std::vector<std::byte> dense(size() * width);
  HEDDLE_TRY(copyTo(dense.data(), type));
  std::vector<double> numbers(size());
  for (size_t i = 0; i < numbers.size(); ++i) {
    numbers[i] = internal::readDouble(type, &dense[i * width]);
  }
  return numbers;
}

Status Array::checkCount(size_t count, ShapeView shape) {
  HEDDLE_ASSIGN(const int64_t wanted, elementCount(shape));
  if (static_cast<size_t>(wanted) == count) return {};
  return invalidArgument("{} elements do not make an array of {}", count, formatShape(shape));
}

Status Array::copyTo(void* destination, ElementType expected) const {
  if (type != expected) {
    return invalidArgument("the array holds {}, not {}", nameOf(type), nameOf(expected));
  }
  HEDDLE_ASSIGN(const Array host, internal::onHost(*this));
  internal::copyElements(host, static_cast<std::byte*>(destination), shape);
  return {};
}

}  // namespace heddle::tensor
