// Public. Elements in the memory of one host or device: how data enters and leaves tensors.
#pragma once

#include <complex>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <type_traits>
#include <vector>

#include "core/base/status.h"
#include "core/types/element_type.h"
#include "core/types/shape.h"

namespace heddle::tensor {

/// The element type of a C++ arithmetic type.
template <typename T>
  requires(std::is_arithmetic_v<T> && sizeof(T) <= 8)
constexpr ElementType elementTypeOf() {
  using enum ElementType;
  if (std::is_same_v<T, bool>) return kBool;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? kFloat32 : kFloat64;
  constexpr bool kSigned = std::is_signed_v<T>;
  if (sizeof(T) == 1) return kSigned ? kInt8 : kUInt8;
  if (sizeof(T) == 2) return kSigned ? kInt16 : kUInt16;
  if (sizeof(T) == 4) return kSigned ? kInt32 : kUInt32;
  return kSigned ? kInt64 : kUInt64;
}

template <typename T>
  requires(std::is_same_v<T, std::complex<float>> || std::is_same_v<T, std::complex<double>>)
constexpr ElementType elementTypeOf() {
  return sizeof(T) == 8 ? ElementType::kComplex64 : ElementType::kComplex128;
}

/// A read-only view of elements, which may keep them alive.
struct Array {
  ElementType type = ElementType::kFloat32;
  Shape shape;
  const void* data = nullptr;
  /// In elements, for each dimension. Empty stands for dense and row-major.
  Shape strides;
  /// Keeps `data` alive. Without one, `data` must outlive each call that is given this array.
  std::shared_ptr<const void> owner;
  /// The ordinal of the CUDA device whose memory holds `data`, or -1 for host memory.
  int cudaDevice = -1;

  /// Takes over row-major `elements`. Fails if `shape` has another number of them.
  template <typename T>
  static Result<Array> of(std::vector<T> elements, Shape shape) {
    HEDDLE_TRY(checkCount(elements.size(), shape));
    auto owner = std::make_shared<const std::vector<T>>(std::move(elements));
    return Array{elementTypeOf<T>(), std::move(shape), owner->data(), {}, owner};
  }

  int64_t size() const;
  /// `strides`, spelled out if they are empty.
  Shape elementStrides() const;
  /// Whether the elements are row-major, with no gaps.
  bool isDense() const;

  /// Copies the elements out, in row-major order. Fails unless they are of type T.
  template <typename T>
    requires(!std::is_same_v<T, bool>)
  Result<std::vector<T>> toVector() const {
    std::vector<T> elements(size());
    HEDDLE_TRY(copyTo(elements.data(), elementTypeOf<T>()));
    return elements;
  }
  /// The same for any real element type, each converted to a double.
  Result<std::vector<double>> toDoubles() const;

 private:
  static Status checkCount(size_t count, ShapeView shape);
  Status copyTo(void* destination, ElementType expected) const;
};

}  // namespace heddle::tensor
