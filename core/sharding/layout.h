// How a tensor is spread over a mesh. docs/guide/meshes.md describes the text forms.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/function_ref.h"
#include "core/base/status.h"
#include "core/sharding/mesh.h"
#include "core/types/shape.h"

namespace heddle {

/// The extent of each of `count` blocks of a dimension. The last ones are padded, or all padding.
constexpr int64_t blockExtent(int64_t size, int64_t count) {
  return size < 0 ? kDynamicDim : size / count + (size % count != 0 ? 1 : 0);
}

/// A box within a tensor.
struct Region {
  Shape start;
  Shape extents;

  bool operator==(const Region&) const = default;
};

/// A device holds a *block*, of the same shape on every device. The leading part of it in each
/// dimension is the device's *shard* of the tensor, and the rest is padding of any value.
struct Layout {
  /// Indices of mesh axes.
  using Axes = std::vector<int>;

  Mesh mesh;
  /// For each dimension, the axes that split it, the slowest first.
  std::vector<Axes> dims;
  /// The tensor is the sum of the blocks along these axes. In rising order.
  Axes sumAxes;

  static Layout replicated(Mesh mesh, size_t rank) {
    return {std::move(mesh), std::vector<Axes>(rank), {}};
  }
  /// From the names of axes.
  static Result<Layout> create(Mesh mesh, const std::vector<std::vector<std::string>>& dims,
                               const std::vector<std::string>& sumAxes = {});
  /// Takes "x+y,- sum(z)", with or without brackets round the dimensions, or TensorFlow DTensor's
  /// form. A mesh that follows, as in "[x,-] on x=2", replaces `mesh`.
  static Result<Layout> parse(std::string_view text, const Mesh& mesh);
  /// The text must name its mesh.
  static Result<Layout> parse(std::string_view text);

  /// Fails if an axis does not exist, or is used twice.
  Status check() const;

  size_t rank() const { return dims.size(); }
  int32_t blockCount(size_t dim) const { return mesh.groupSize(dims[dim]); }
  /// Whether every device holds the whole tensor.
  bool isReplicated() const;
  /// The axes along which devices hold equal blocks.
  Axes replicaAxes() const;

  /// These two need a `shape` of this rank. kDynamicDim stays in a block's shape.
  Shape blockShape(ShapeView shape) const;
  Region shard(ShapeView shape, int32_t position) const;

  /// Such as "[x+y,-] sum(z)".
  std::string spec() const;
  /// The same, then " on " and the mesh.
  std::string str() const;

  bool operator==(const Layout&) const = default;
  size_t hash() const;
};

/// Where a box lies in a dense row-major array.
struct Placed {
  ShapeView shape;  ///< Of the array.
  ShapeView start;  ///< Empty for the origin.
};

/// Walks a box in two arrays at once, in stretches that are contiguous in both. Counts in elements.
void forEachRun(ShapeView extents, Placed to, Placed from,
                FunctionRef<void(int64_t to, int64_t from, int64_t count)> visit);
void copyBox(ShapeView extents, size_t elementBytes, std::byte* to, Placed toPlace,
             const std::byte* from, Placed fromPlace);

}  // namespace heddle
