// The element types that tensors have where users see them.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace heddle {

/// Modules store these values: never renumber them.
enum class ElementType : uint8_t {
  kBool = 0,
  kInt8 = 1,
  kUInt8 = 2,
  kInt16 = 3,
  kUInt16 = 4,
  kInt32 = 5,
  kUInt32 = 6,
  kInt64 = 7,
  kUInt64 = 8,
  kFloat16 = 9,
  kBFloat16 = 10,
  kFloat32 = 11,
  kFloat64 = 12,
  kComplex64 = 13,
  kComplex128 = 14,
  kInt4 = 15,
  kString = 16,
  kResource = 17,  ///< A handle to a variable or a hash table.
  kVariant = 18,
  kInt2 = 19,
  kUInt4 = 20,
  kFloat8E4M3 = 21,
  kFloat8E5M2 = 22,
};
inline constexpr int kElementTypeCount = 23;

/// NumPy's name for the type, such as "float32".
std::string_view nameOf(ElementType type);
std::optional<ElementType> parseElementType(std::string_view name);

/// The stored size of one element; 0 for strings, whose size varies.
int bitsOf(ElementType type);

}  // namespace heddle
