// A trace as its top-level statements, for cutting it into parts.
#pragma once

#include <vector>

#include "api/tensor/internal/trace.h"

namespace heddle::tensor::internal {

struct Outline {
  static constexpr int kNoMesh = -1;
  static constexpr int kSeveralMeshes = -2;

  /// A node, or a whole branch or loop. It gives the values of its last node.
  struct Statement {
    size_t begin = 0;
    size_t end = 0;
    int mesh = kNoMesh;  ///< Among Trace::meshes(): that of what it stems from.
  };

  explicit Outline(const Trace& trace);

  std::vector<Statement> statements;
  /// For each value, the statement that gives it, or -1 for one that stays inside a region.
  std::vector<int32_t> givenBy;
};

/// Whether a node does more than an element's worth of work for each that it gives.
bool isCostly(const flat::Node& node);

}  // namespace heddle::tensor::internal
