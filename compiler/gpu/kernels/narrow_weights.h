// Keeps constant weights as narrow as the model stores them.
#pragma once

#include <optional>

#include "compiler/dialects/graph/builder.h"

namespace heddle::gpu {

/// Weights of [batch..., K, N], as `codes * scales`.
struct NarrowWeights {
  /// Nothing unless they are stored as integers, whose scales each serve a whole column, or blocks
  /// of a multiple of `leastBlock` along K.
  static std::optional<NarrowWeights> of(graph::Builder& builder, mlir::Value weights,
                                         int64_t leastBlock);

  /// `sums` is the product with `codes`, to which any `blockScales` have been applied.
  mlir::Value scaleColumns(graph::Builder& builder, mlir::Value sums) const;

  mlir::Value codes;
  /// One of these is null. They are [batch..., 1, N] and [batch..., blocks, N].
  mlir::Value columnScales, blockScales;
};

/// [batch..., K, N] becomes [batch..., N, K].
mlir::Value depthLast(graph::Builder& builder, mlir::Value weights);
/// Adds zeros to each row, up to a multiple of `kCopyBytes`.
mlir::Value alignRows(graph::Builder& builder, mlir::Value matrix);

/// A `cuda.gemv` with floats, or with integers of at most 16 bits, which it packs. `blockScales`
/// may be null.
mlir::Value buildGemv(graph::Builder& builder, mlir::Value input, mlir::Value weights,
                      mlir::Value blockScales, mlir::Type result);

}  // namespace heddle::gpu
