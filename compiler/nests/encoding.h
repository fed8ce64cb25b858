// Real numbers that are stored as small integers.
#pragma once

#include <optional>

#include "compiler/dialects/graph/builder.h"

namespace heddle::graph {

/// A tensor as `(codes - zeros) * scales`. All three have its shape: the views over the last two
/// say whether there is one for the tensor, for each channel or for each block.
struct Encoding {
  /// Nothing unless a map that decodes so lies under the tensor's views.
  static std::optional<Encoding> of(Builder& builder, mlir::Value tensor);
  /// Whether such a map seems to, which takes no building.
  static bool isLikely(mlir::Value tensor);

  /// Moves constant zeros into the codes. Fails if they are no small whole numbers.
  bool center(Builder& builder);

  mlir::Value codes;  ///< Signed integers of at most 16 bits.
  mlir::Value zeros;  ///< Null for none.
  mlir::Value scales;
};

}  // namespace heddle::graph
