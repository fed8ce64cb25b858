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
/// Transfers are worked out when asked for, so the size of a plan does not depend on the mesh's.
class ExchangePlan {
 public:
  /// The mesh at `mesh` is one of the site's two, or both. Fails if the sizes are not sound.
  static Result<ExchangePlan> make(const CollectiveSite& site, std::span<const Mesh> meshes,
                                   uint32_t mesh, int32_t position,
                                   std::span<const ExchangeDim> dims);

  /// The devices that want a part of this one's block.
  int32_t wisherCount() const { return wishers_.count; }
  /// Gives false, and leaves `transfer` alone, if a replica of this device serves that one.
  bool getSend(int32_t wisher, Transfer& transfer) const;
  /// Each `termCount` in a row are the same box, and are combined in that order.
  int32_t receiveCount() const { return holders_.count; }
  void getReceive(int32_t index, Transfer& transfer) const;
  /// All at once. The vectors keep their memory.
  void list(std::vector<Transfer>& sends, std::vector<Transfer>& receives) const;

  std::vector<ExchangeDim> dims;
  Shape fromShape;
  Shape toShape;
  /// 0 for a side that this device is not on.
  int64_t fromBytes = 0;
  int64_t toBytes = 0;
  int64_t elementsFromOthers = 0;
  int32_t termCount = 1;
  /// The parts of the receiver's buffer that lie outside the tensor.
  std::vector<Region> fills;

 private:
  /// The devices that differ from `anchor` by a run of members along each of some sets of axes.
  struct Peers {
    struct Run {
      Layout::Axes axes;
      int32_t first = 0;
      int32_t count = 0;
    };
    void add(Run run);
    int32_t at(const Mesh& mesh, int32_t index) const;

    int32_t anchor = 0;
    int32_t count = 0;
    std::vector<Run> runs;  ///< The slowest first.
  };

  void findWishers();
  void findHolders(const Layout::Axes& reducedAxes);
  void findFills();
  /// Which of the holders of equal blocks serves this receiver.
  int32_t replicaFor(int32_t receiver) const;
  int64_t wantedFrom(int32_t receiver, size_t d) const;
  void describe(int32_t sender, int32_t receiver, Transfer& transfer) const;

  Mesh from_;
  Mesh to_;
  bool isWithinMesh_ = false;
  int32_t position_ = 0;
  std::vector<Layout::Axes> fromAxes_;
  std::vector<Layout::Axes> toAxes_;
  Layout::Axes replicaAxes_;  ///< Of `from_`.
  Peers wishers_;
  Peers holders_;
};

/// Whether every device of a site on one mesh wants, along dimension `d`, just what it holds.
bool keepsExtent(const CollectiveSite& site, const ExchangeDim& dim, size_t d);
/// The same along every dimension.
bool keepsBlocks(const CollectiveSite& site, std::span<const ExchangeDim> dims);

}  // namespace heddle::runtime
