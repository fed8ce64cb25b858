// How the right side of a product is laid out. Packing is written as pads, views and maps, so it is
// folded where the weights are constant, and is an ordinary kernel where they are not.
#pragma once

#include "compiler/dialects/graph/builder.h"

namespace heddle::cpu {

/// See `cpu.gemm`.
struct PanelFormat {
  int64_t width = 1;
  int64_t group = 1;
  mlir::Type element;
  /// If not 0, an element is a byte of unsigned codes of this many bits, each a weight less
  /// `offset`.
  int64_t bits = 0;
  int64_t offset = 0;

  /// Stores integers in as few bits as their range and their number of channels allow.
  void narrowTo(mlir::Value weights, int64_t channels);

  int64_t codesInElement() const { return bits == 0 ? 1 : 8 / bits; }
  /// `weights` is [batch..., taps..., C, N].
  mlir::Value pack(graph::Builder& builder, mlir::Value weights, int64_t batchRank) const;
  /// The matrix of type `matrix`, [C, N], that `panels` holds.
  mlir::Value unpack(graph::Builder& builder, mlir::Value panels, mlir::Type matrix) const;
};

}  // namespace heddle::cpu
