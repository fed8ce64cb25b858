// The layout of a tensor of strings: an int32 count, then count + 1 int32
// offsets from the start of the buffer, then the characters.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "core/base/file.h"
#include "core/base/status.h"

namespace heddle {

/// Replaces `strings` by views into `buffer`, whose offsets it checks. No bytes mean no strings.
Status unpackStrings(Bytes buffer, std::vector<std::string_view>& strings);

/// Fails if the strings do not fit 32-bit offsets.
Result<size_t> packedSize(std::span<const std::string_view> strings);

/// Writes `packedSize(strings)` bytes.
void packStrings(std::span<const std::string_view> strings, std::byte* buffer);

}  // namespace heddle
