#include "tools/files/array.h"

#include <fcntl.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/string_tensor.h"

namespace heddle::files {
namespace {

// For Arm, GCC 12 has only the older name.
#ifdef __aarch64__
using Float16 = __fp16;
#else
using Float16 = _Float16;
#endif

struct BFloat16 {
  uint16_t bits = 0;

  BFloat16() = default;
  explicit BFloat16(double value) {
    const auto wide = std::bit_cast<uint32_t>(static_cast<float>(value));
    bits = (std::isnan(value) ? wide : wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
  explicit operator double() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

/// Calls `use` with a value of the C++ type that stores `type`, if there is one.
template <typename Use>
void withStorage(ElementType type, const Use& use) {
  switch (type) {
    case ElementType::kBool:
    case ElementType::kUInt8:
      return use(uint8_t{});
    case ElementType::kInt8:
      return use(int8_t{});
    case ElementType::kInt16:
      return use(int16_t{});
    case ElementType::kUInt16:
      return use(uint16_t{});
    case ElementType::kInt32:
      return use(int32_t{});
    case ElementType::kUInt32:
      return use(uint32_t{});
    case ElementType::kInt64:
      return use(int64_t{});
    case ElementType::kUInt64:
      return use(uint64_t{});
    case ElementType::kFloat16:
      return use(Float16{});
    case ElementType::kBFloat16:
      return use(BFloat16{});
    case ElementType::kFloat32:
      return use(float{});
    case ElementType::kFloat64:
      return use(double{});
    default:
      return;
  }
}

}  // namespace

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

Status writeFile(const std::string& path, Bytes contents) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!file.valid()) return systemFailure("cannot write " + path);
  return writeAll(file.get(), contents).within(path);
}

}  // namespace heddle::files
