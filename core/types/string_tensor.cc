#include "core/types/string_tensor.h"

#include <algorithm>
#include <cstring>

namespace heddle {
namespace {

constexpr size_t kWord = sizeof(int32_t);

size_t headerSize(size_t count) { return (count + 2) * kWord; }

}  // namespace

Status unpackStrings(Bytes buffer, std::vector<std::string_view>& strings) {
  strings.clear();
  if (buffer.empty()) return {};
  const auto word = [&](size_t index) {
    uint32_t value = 0;
    std::memcpy(&value, buffer.data() + index * kWord, kWord);
    return size_t{value};
  };
  if (buffer.size() >= kWord && word(0) == 0) return {};
  if (buffer.size() < kWord || buffer.size() < headerSize(word(0))) {
    return invalidArgument("a string tensor of {} bytes is shorter than its header", buffer.size());
  }
  for (size_t i = 0, count = word(0); i < count; ++i) {
    const size_t begin = word(i + 1);
    const size_t end = word(i + 2);
    if (begin > end || end > buffer.size()) {
      return invalidArgument("string {} lies outside its tensor", i);
    }
    strings.push_back(textOf(buffer.subspan(begin, end - begin)));
  }
  return {};
}

Result<size_t> packedSize(std::span<const std::string_view> strings) {
  size_t size = headerSize(strings.size());
  for (std::string_view text : strings) size += text.size();
  if (size > INT32_MAX) return invalidArgument("a string tensor of {} bytes is too large", size);
  return size;
}

void packStrings(std::span<const std::string_view> strings, std::byte* buffer) {
  const auto setWord = [&](size_t index, size_t value) {
    const auto narrow = static_cast<int32_t>(value);
    std::memcpy(buffer + index * kWord, &narrow, kWord);
  };
  size_t offset = headerSize(strings.size());
  setWord(0, strings.size());
  setWord(1, offset);
  for (size_t i = 0; i < strings.size(); ++i) {
    std::ranges::copy(bytesOf(strings[i]), buffer + offset);
    offset += strings[i].size();
    setWord(i + 2, offset);
  }
}

}  // namespace heddle
