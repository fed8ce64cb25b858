// How much floating-point accuracy a user lets Heddle trade for speed.
#pragma once

#include <cstdint>

namespace heddle {

/// The narrowest type to which the operands of a product may be rounded. Sums stay in f32. The
/// values cross process boundaries: never renumber them.
enum class Precision : uint8_t { kF32 = 0, kTf32 = 1, kF16 = 2, kBf16 = 3, kFp8 = 4 };

}  // namespace heddle
