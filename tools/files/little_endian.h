// Fields of binary file formats.
#pragma once

#include <cstdint>

#include "core/file.h"

namespace heddle::files {

/// The unsigned number of `width` bytes at `offset`. Bytes past the end read as zero.
inline uint64_t littleEndian(Bytes bytes, uint64_t offset, int width) {
  uint64_t value = 0;
  for (int i = 0; i < width && offset < bytes.size(); ++i, ++offset) {
    value |= std::to_integer<uint64_t>(bytes[offset]) << 8 * i;
  }
  return value;
}

}  // namespace heddle::files
