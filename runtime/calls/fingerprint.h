// The hash that LSH_PROJECTION is defined by.
#pragma once

#include <cstdint>

#include "core/file.h"

namespace heddle::runtime {

/// FarmHash's Fingerprint64, of at least 4 bytes. Debian has it only as a library that
/// libtensorflowlite_c.so would then need beside it.
uint64_t fingerprint64(Bytes bytes);

}  // namespace heddle::runtime
