#include "runtime/collectives/exchange_plan.h"

#include <algorithm>
#include <optional>

namespace heddle::runtime {
namespace {

/// With at most kMaxMeshDevices members, no bound that is computed here can overflow.
constexpr int64_t kMaxMagnitude = int64_t{1} << 41;

bool isSound(const ExchangeDim& dim) {
  const auto isSize = [](int64_t value) { return value >= 0 && value <= kMaxMagnitude; };
  const auto isShift = [](int64_t value) {
    return value >= -kMaxMagnitude && value <= kMaxMagnitude;
  };
  return isSize(dim.size) && isSize(dim.fromBlock) && isSize(dim.toLength) && isShift(dim.toStep) &&
         isShift(dim.toOffset);
}

/// The geometry of one exchange, for all devices.
class Geometry {
 public:
  Geometry(const CollectiveSite& site, std::span<const Mesh> meshes,
           std::span<const ExchangeDim> dims)
      : site_(site),
        from_(meshes[site.fromMesh]),
        to_(meshes[site.toMesh]),
        dims_(dims),
        fromReplicaAxes_(Layout{from_, site.fromAxes, site.reducedAxes}.replicaAxes()) {
    for (const Layout::Axes& axes : site.fromAxes) {
      splitAxes_.insert(splitAxes_.end(), axes.begin(), axes.end());
    }
  }

  void addSends(int32_t sender, ExchangePlan& plan) const {
    const int32_t replica = from_.memberOf(sender, fromReplicaAxes_);
    for (int32_t receiver = 0; receiver < to_.size(); ++receiver) {
      if (replicaFor(receiver) != replica) continue;
      if (std::optional<Transfer> transfer = between(sender, receiver)) {
        transfer->peer = receiver;
        plan.sends.push_back(*std::move(transfer));
      }
    }
  }

  void addReceives(int32_t receiver, ExchangePlan& plan) const {
    const int32_t anchor = from_.peerOf(0, fromReplicaAxes_, replicaFor(receiver));
    for (int32_t block = 0; block < from_.groupSize(splitAxes_); ++block) {
      const int32_t holder = from_.peerOf(anchor, splitAxes_, block);
      std::optional<Transfer> transfer = between(holder, receiver);
      for (int32_t term = 0; transfer && term < plan.termCount; ++term) {
        transfer->peer = from_.peerOf(holder, site_.reducedAxes, term);
        plan.receives.push_back(*transfer);
      }
    }
  }

  /// Peels the parts outside the tensor off the buffer, one dimension at a time.
  void addFills(int32_t receiver, ExchangePlan& plan) const {
    Region inner = {Shape(dims_.size()), plan.toShape};
    for (size_t d = 0; d < dims_.size(); ++d) {
      const ExchangeDim& dim = dims_[d];
      const int64_t held = std::min(dim.size, dim.fromBlock * from_.groupSize(site_.fromAxes[d]));
      const int64_t start = wantedFrom(receiver, d);
      const int64_t first = std::clamp<int64_t>(-start, 0, dim.toLength);
      const int64_t end = std::clamp(held - start, first, dim.toLength);
      for (const auto& [low, high] : {std::pair<int64_t, int64_t>(0, first), {end, dim.toLength}}) {
        inner.start[d] = low;
        inner.extents[d] = high - low;
        if (std::ranges::count(inner.extents, 0) == 0) plan.fills.push_back(inner);
      }
      inner.start[d] = first;
      inner.extents[d] = end - first;
    }
  }

 private:
  /// Which of the holders of equal blocks serves this receiver.
  int32_t replicaFor(int32_t receiver) const {
    if (site_.fromMesh == site_.toMesh) return from_.memberOf(receiver, fromReplicaAxes_);
    return receiver % from_.groupSize(fromReplicaAxes_);
  }

  int64_t wantedFrom(int32_t receiver, size_t d) const {
    return to_.memberOf(receiver, site_.toAxes[d]) * dims_[d].toStep + dims_[d].toOffset;
  }

  std::optional<Transfer> between(int32_t sender, int32_t receiver) const {
    Transfer transfer = {.elements = 1};
    for (size_t d = 0; d < dims_.size(); ++d) {
      const ExchangeDim& dim = dims_[d];
      const int64_t held = from_.memberOf(sender, site_.fromAxes[d]) * dim.fromBlock;
      const int64_t wanted = wantedFrom(receiver, d);
      const int64_t first = std::max(held, wanted);
      const int64_t end = std::min({dim.size, held + dim.fromBlock, wanted + dim.toLength});
      if (first >= end) return std::nullopt;
      transfer.extents.push_back(end - first);
      transfer.fromStart.push_back(first - held);
      transfer.toStart.push_back(first - wanted);
      transfer.elements *= end - first;
    }
    return transfer;
  }

  const CollectiveSite& site_;
  const Mesh& from_;
  const Mesh& to_;
  std::span<const ExchangeDim> dims_;
  Layout::Axes fromReplicaAxes_;
  Layout::Axes splitAxes_;
};

}  // namespace

Result<ExchangePlan> ExchangePlan::make(const CollectiveSite& site, std::span<const Mesh> meshes,
                                        uint32_t mesh, int32_t position,
                                        std::span<const ExchangeDim> dims) {
  if (!std::ranges::all_of(dims, isSound)) {
    return invalidArgument("a tensor that devices exchange has a negative or too large a size");
  }
  ExchangePlan plan = {.dims = {dims.begin(), dims.end()},
                       .termCount = meshes[site.fromMesh].groupSize(site.reducedAxes)};
  for (const ExchangeDim& dim : dims) {
    plan.fromShape.push_back(dim.fromBlock);
    plan.toShape.push_back(dim.toLength);
  }
  HEDDLE_ASSIGN(const int64_t fromBytes, byteSize(site.type, plan.fromShape));
  HEDDLE_ASSIGN(const int64_t toBytes, byteSize(site.type, plan.toShape));
  const Geometry geometry(site, meshes, dims);
  if (mesh == site.fromMesh) {
    plan.fromBytes = fromBytes;
    geometry.addSends(position, plan);
  }
  if (mesh == site.toMesh) {
    plan.toBytes = toBytes;
    geometry.addReceives(position, plan);
    geometry.addFills(position, plan);
  }
  return plan;
}

bool keepsExtent(const CollectiveSite& site, const ExchangeDim& dim, size_t d) {
  return site.toAxes[d] == site.fromAxes[d] && dim.toOffset == 0 && dim.toLength == dim.fromBlock &&
         (site.toAxes[d].empty() || dim.toStep == dim.fromBlock);
}

bool keepsBlocks(const CollectiveSite& site, std::span<const ExchangeDim> dims) {
  for (size_t d = 0; d < dims.size(); ++d) {
    if (!keepsExtent(site, dims[d], d)) return false;
  }
  return true;
}

}  // namespace heddle::runtime
