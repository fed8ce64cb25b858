#include "core/types/element_type.h"

#include <array>

namespace heddle {
namespace {

struct Facts {
  std::string_view name;
  int bits;
};

constexpr std::array<Facts, kElementTypeCount> kFacts = {{
    {"bool", 8},     {"int8", 8},          {"uint8", 8},        {"int16", 16},
    {"uint16", 16},  {"int32", 32},        {"uint32", 32},      {"int64", 64},
    {"uint64", 64},  {"float16", 16},      {"bfloat16", 16},    {"float32", 32},
    {"float64", 64}, {"complex64", 64},    {"complex128", 128}, {"int4", 4},
    {"string", 0},   {"resource", 32},     {"variant", 32},     {"int2", 2},
    {"uint4", 4},    {"float8_e4m3fn", 8}, {"float8_e5m2", 8},
}};

}  // namespace

std::string_view nameOf(ElementType type) { return kFacts[static_cast<size_t>(type)].name; }

std::optional<ElementType> parseElementType(std::string_view name) {
  for (size_t i = 0; i < kFacts.size(); ++i) {
    if (kFacts[i].name == name) return static_cast<ElementType>(i);
  }
  return std::nullopt;
}

int bitsOf(ElementType type) { return kFacts[static_cast<size_t>(type)].bits; }

}  // namespace heddle
