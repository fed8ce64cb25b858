// Floats of 8 bits or fewer, which tiles hold as codes, and what a product says about them.
#pragma once

#include "compiler/dialects/tile/dialect.h"

namespace heddle::tile {

enum class Format : uint8_t { kE4m3, kE5m2, kE2m1, kE8m0 };

std::optional<Format> parseFormat(llvm::StringRef name);
llvm::StringRef nameOf(Format format);

/// Of a `tile.dot`, `tile.wgmma` or `tile.tcgen05_mma` on codes.
struct Formats {
  /// Empty for a product of ordinary numbers.
  static std::optional<Formats> of(mlir::Operation* product);

  /// How many elements a byte holds.
  static int64_t packingOf(Format format) { return format == Format::kE2m1 ? 2 : 1; }
  Format scale() const { return block == 16 ? Format::kE4m3 : Format::kE8m0; }
  /// Whether any tensor core has an instruction for these.
  bool isNative() const {
    if (packingOf(a) != packingOf(b)) return false;
    return a == Format::kE2m1 ? block != 0 : block != 16;
  }

  Format a = Format::kE4m3;
  Format b = Format::kE4m3;
  /// The elements along K, and those that share a scale, or 0 if there are no scales.
  int64_t depth = 0;
  int64_t block = 0;
};

/// Each quarter of the lanes of tensor memory holds all of a product's scales.
inline constexpr int64_t kScaleCopies = 4;

}  // namespace heddle::tile
