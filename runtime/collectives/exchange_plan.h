// Who sends which box to whom in an exchange (core/sharding/collective.h).
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/sharding/collective.h"
#include "core/sharding/layout.h"

namespace heddle::runtime {

/// A box that is not empty, on its way from one device to another, or to the same.
struct Transfer {
  int32_t peer = 0;  ///< The other side's position in its mesh.
  Shape extents;
  Shape fromStart;  ///< In the sender's buffer.
  Shape toStart;    ///< In the receiver's.
  int64_t elements = 0;
};

/// One device's part in an exchange. There is at most one transfer from one device to another.
struct ExchangePlan {
  /// The mesh at `mesh` is one of the site's two, or both. Fails if the sizes are not sound.
  static Result<ExchangePlan> make(const CollectiveSite& site, std::span<const Mesh> meshes,
                                   uint32_t mesh, int32_t position,
                                   std::span<const ExchangeDim> dims);

  std::vector<ExchangeDim> dims;
  Shape fromShape;
  Shape toShape;
  /// 0 for a side that this device is not on.
  int64_t fromBytes = 0;
  int64_t toBytes = 0;

  std::vector<Transfer> sends;
  /// Each `termCount` in a row are the same box, and are combined in that order.
  std::vector<Transfer> receives;
  int32_t termCount = 1;
  /// The parts of the receiver's buffer that lie outside the tensor.
  std::vector<Region> fills;
};

/// Whether every device of a site on one mesh wants, along dimension `d`, just what it holds.
bool keepsExtent(const CollectiveSite& site, const ExchangeDim& dim, size_t d);
/// The same along every dimension.
bool keepsBlocks(const CollectiveSite& site, std::span<const ExchangeDim> dims);

}  // namespace heddle::runtime
