#include "tools/files/array.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/types/storage_types.h"
#include "core/types/string_tensor.h"

namespace heddle::files {

Result<Array> Array::zeros(ElementType type, Shape shape) {
  HEDDLE_ASSIGN(const int64_t bytes, byteSize(type, shape));
  return Array{type, std::move(shape), std::vector<std::byte>(bytes)};
}

Result<Array> Array::ofStrings(std::span<const std::string_view> strings, Shape shape) {
  HEDDLE_ASSIGN(const size_t bytes, packedSize(strings));
  Array array{ElementType::kString, std::move(shape), std::vector<std::byte>(bytes)};
  packStrings(strings, array.data.data());
  return array;
}

size_t Array::size() const {
  size_t count = 1;
  for (const int64_t extent : shape) count *= extent;
  return count;
}

long double Array::get(size_t index) const {
  long double value = 0;
  withStorage(type, [&]<typename T>(T stored) {
    std::memcpy(&stored, data.data() + index * sizeof(T), sizeof(T));
    value = static_cast<std::conditional_t<std::is_integral_v<T>, T, double>>(stored);
  });
  return value;
}

void Array::set(size_t index, long double value) {
  withStorage(type, [&]<typename T>(T stored) {
    if constexpr (std::is_integral_v<T>) {
      using Limits = std::numeric_limits<T>;
      if (!std::isnan(value)) {
        stored = static_cast<T>(
            std::clamp<long double>(std::round(value), Limits::min(), Limits::max()));
      }
    } else {
      stored = static_cast<T>(static_cast<double>(value));
    }
    std::memcpy(data.data() + index * sizeof(T), &stored, sizeof(T));
  });
}

bool isFloat(ElementType type) {
  return type >= ElementType::kFloat16 && type <= ElementType::kFloat64;
}

bool isInteger(ElementType type) {
  return type >= ElementType::kInt8 && type <= ElementType::kUInt64;
}

std::string describe(ElementType type, ShapeView shape) {
  return fmt::format("{}{}", nameOf(type), formatShape(shape));
}

}  // namespace heddle::files
