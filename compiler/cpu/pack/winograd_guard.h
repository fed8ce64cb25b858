// Keeps the rounding of Winograd's tiles, on floats, to the scale of each output's own window.
#pragma once

#include "compiler/dialects/graph/builder.h"

namespace heddle::cpu {

class WinogradGuard {
 public:
  /// For a constant filter [taps down, taps across, C, F]. Nothing if it must not be transformed.
  static std::optional<WinogradGuard> of(graph::Builder& builder, mlir::Value filter);

  /// Each is a height and a width.
  struct Tiles {
    std::array<int64_t, 2> outputs, window, inputs;
  };
  /// Flags the tiles of `padded` that hold a number which is not finite, or which would drown what
  /// one of their windows holds. A window of zeros is drowned by anything.
  mlir::Value findWideTiles(graph::Builder& builder, mlir::Value padded, const Extents& result,
                            const Tiles& tiles) const;

 private:
  /// No channel counts for less than `floor` of the filter's largest weight.
  WinogradGuard(graph::Builder& builder, mlir::Value filter, double floor);

  /// Each channel's largest weight.
  mlir::Value largest_;
  /// How much of that every feature can be said to give the channel, from 0 to 1. A large channel
  /// that a feature ignores must not hide an outlier in one that it reads.
  mlir::Value trust_;
  /// Of the channels, those with full trust, on the device that has the fewest.
  double trustedShare_ = 1;
};

}  // namespace heddle::cpu
