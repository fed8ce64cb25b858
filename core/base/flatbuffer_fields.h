// Moves strings and vectors between plain structs and FlatBuffers. For core's own sources.
#pragma once

#include <flatbuffers/flatbuffers.h>

#include <cstring>
#include <string>
#include <type_traits>
#include <vector>

#include "core/base/file.h"

namespace heddle::fields {

using Builder = flatbuffers::FlatBufferBuilder;

inline auto put(Builder& builder, const std::string& text) { return builder.CreateString(text); }

inline auto put(Builder& builder, const std::vector<std::string>& texts) {
  return builder.CreateVectorOfStrings(texts);
}

template <typename T>
  requires std::is_arithmetic_v<T>
auto put(Builder& builder, const std::vector<T>& numbers) {
  return builder.CreateVector(numbers);
}

/// A vector of the tables that `pack(builder, item)` makes.
template <typename T, typename Pack>
auto put(Builder& builder, const std::vector<T>& items, Pack pack) {
  std::vector<decltype(pack(builder, items.front()))> tables;
  tables.reserve(items.size());
  for (const T& item : items) tables.push_back(pack(builder, item));
  return builder.CreateVector(tables);
}

/// An absent field reads as empty.
inline std::string get(const flatbuffers::String* text) {
  return text != nullptr ? text->str() : std::string();
}

template <typename T, typename Unpack>
auto get(const flatbuffers::Vector<flatbuffers::Offset<T>>* tables, Unpack unpack) {
  std::vector<std::invoke_result_t<Unpack, const T&>> items;
  if (tables == nullptr) return items;
  items.reserve(tables->size());
  for (const T* table : *tables) items.push_back(unpack(*table));
  return items;
}

inline std::vector<std::string> get(
    const flatbuffers::Vector<flatbuffers::Offset<flatbuffers::String>>* texts) {
  return get(texts, [](const flatbuffers::String& text) { return text.str(); });
}

template <typename T>
  requires std::is_arithmetic_v<T>
std::vector<T> get(const flatbuffers::Vector<T>* numbers) {
  if (numbers == nullptr) return {};
  // The verifier checks a vector's alignment only up to that of its length.
  std::vector<T> copy(numbers->size());
  if (!copy.empty()) std::memcpy(copy.data(), numbers->Data(), copy.size() * sizeof(T));
  return copy;
}

inline Bytes finished(const Builder& builder) {
  return {reinterpret_cast<const std::byte*>(builder.GetBufferPointer()), builder.GetSize()};
}

/// The root table, or null if `bytes` are not a sound buffer of that type.
template <typename Root>
const Root* verified(Bytes bytes) {
  if (bytes.size() >= FLATBUFFERS_MAX_BUFFER_SIZE) return nullptr;
  constexpr int kMaxDepth = 16;
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(),
                                 kMaxDepth, /*_max_tables=*/bytes.size());
  return verifier.VerifyBuffer<Root>(nullptr) ? flatbuffers::GetRoot<Root>(bytes.data()) : nullptr;
}

}  // namespace heddle::fields
