#include "runtime/collectives/exchange_plan.h"

#include <algorithm>
#include <ranges>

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

/// The first of `count` members whose stretch, `length` from `member * step + offset`, meets
/// [begin, end), and how many in a row do.
std::pair<int32_t, int32_t> membersMeeting(int32_t count, int64_t step, int64_t offset,
                                           int64_t length, int64_t begin, int64_t end) {
  if (length == 0 || begin >= end) return {};
  const auto firstWith = [&](auto holds) {
    const auto members = std::views::iota(0, count);
    return static_cast<int32_t>(std::ranges::partition_point(
                                    members, [&](int32_t i) { return !holds(i * step + offset); }) -
                                members.begin());
  };
  const auto hasReached = [&](int64_t at) { return step >= 0 ? at + length > begin : at < end; };
  const auto hasPassed = [&](int64_t at) { return step >= 0 ? at >= end : at + length <= begin; };
  const int32_t first = firstWith(hasReached);
  return {first, firstWith(hasPassed) - first};
}

}  // namespace

Result<ExchangePlan> ExchangePlan::make(const CollectiveSite& site, std::span<const Mesh> meshes,
                                        uint32_t mesh, int32_t position,
                                        std::span<const ExchangeDim> dims) {
  if (!std::ranges::all_of(dims, isSound)) {
    return invalidArgument("a tensor that devices exchange has a negative or too large a size");
  }
  ExchangePlan plan;
  plan.dims.assign(dims.begin(), dims.end());
  plan.from_ = meshes[site.fromMesh];
  plan.to_ = meshes[site.toMesh];
  plan.isWithinMesh_ = site.fromMesh == site.toMesh;
  plan.position_ = position;
  plan.fromAxes_ = site.fromAxes;
  plan.toAxes_ = site.toAxes;
  plan.replicaAxes_ = Layout{plan.from_, site.fromAxes, site.reducedAxes}.replicaAxes();
  plan.termCount = plan.from_.groupSize(site.reducedAxes);
  for (const ExchangeDim& dim : dims) {
    plan.fromShape.push_back(dim.fromBlock);
    plan.toShape.push_back(dim.toLength);
  }
  HEDDLE_ASSIGN(const int64_t fromBytes, byteSize(site.type, plan.fromShape));
  HEDDLE_ASSIGN(const int64_t toBytes, byteSize(site.type, plan.toShape));
  if (mesh == site.fromMesh) {
    plan.fromBytes = fromBytes;
    plan.findWishers();
  }
  if (mesh == site.toMesh) {
    plan.toBytes = toBytes;
    plan.findHolders(site.reducedAxes);
    plan.findFills();
  }
  return plan;
}

void ExchangePlan::Peers::add(Run run) {
  count *= run.count;
  if (!run.axes.empty()) runs.push_back(std::move(run));
}

int32_t ExchangePlan::Peers::at(const Mesh& mesh, int32_t index) const {
  int32_t position = anchor;
  for (const Run& run : std::views::reverse(runs)) {
    position = mesh.peerOf(position, run.axes, run.first + index % run.count);
    index /= run.count;
  }
  return position;
}

void ExchangePlan::findWishers() {
  wishers_ = {.anchor = isWithinMesh_ ? position_ : 0, .count = 1};
  for (size_t d = 0; d < dims.size(); ++d) {
    const ExchangeDim& dim = dims[d];
    const int64_t held = from_.memberOf(position_, fromAxes_[d]) * dim.fromBlock;
    const auto [first, count] =
        membersMeeting(to_.groupSize(toAxes_[d]), dim.toStep, dim.toOffset, dim.toLength, held,
                       std::min(dim.size, held + dim.fromBlock));
    wishers_.add({toAxes_[d], first, count});
  }
  // Within a mesh, those that differ along a replica axis have a holder of their own.
  Layout::Axes others = Layout{to_, toAxes_}.replicaAxes();
  std::erase_if(others, [&](int axis) {
    return isWithinMesh_ && std::ranges::count(replicaAxes_, axis) != 0;
  });
  wishers_.add({others, 0, to_.groupSize(others)});
}

void ExchangePlan::findHolders(const Layout::Axes& reducedAxes) {
  holders_ = {.anchor = from_.peerOf(0, replicaAxes_, replicaFor(position_)), .count = 1};
  for (size_t d = 0; d < dims.size(); ++d) {
    const ExchangeDim& dim = dims[d];
    const int64_t wanted = wantedFrom(position_, d);
    const auto [first, count] =
        membersMeeting(from_.groupSize(fromAxes_[d]), dim.fromBlock, 0, dim.fromBlock, wanted,
                       std::min(dim.size, wanted + dim.toLength));
    holders_.add({fromAxes_[d], first, count});
  }
  holders_.add({reducedAxes, 0, termCount});
}

/// Peels the parts outside the tensor off the buffer, one dimension at a time.
void ExchangePlan::findFills() {
  Region inner = {Shape(dims.size()), toShape};
  elementsFromOthers = termCount;
  for (size_t d = 0; d < dims.size(); ++d) {
    const ExchangeDim& dim = dims[d];
    const int64_t held = std::min(dim.size, dim.fromBlock * from_.groupSize(fromAxes_[d]));
    const int64_t start = wantedFrom(position_, d);
    const int64_t first = std::clamp<int64_t>(-start, 0, dim.toLength);
    const int64_t end = std::clamp(held - start, first, dim.toLength);
    for (const auto& [low, high] : {std::pair<int64_t, int64_t>(0, first), {end, dim.toLength}}) {
      inner.start[d] = low;
      inner.extents[d] = high - low;
      if (std::ranges::count(inner.extents, 0) == 0) fills.push_back(inner);
    }
    inner.start[d] = first;
    inner.extents[d] = end - first;
    elementsFromOthers *= end - first;
  }
  if (!isWithinMesh_) return;
  Transfer own;
  describe(position_, position_, own);
  elementsFromOthers -= own.elements;
}

int32_t ExchangePlan::replicaFor(int32_t receiver) const {
  if (isWithinMesh_) return from_.memberOf(receiver, replicaAxes_);
  return receiver % from_.groupSize(replicaAxes_);
}

int64_t ExchangePlan::wantedFrom(int32_t receiver, size_t d) const {
  return to_.memberOf(receiver, toAxes_[d]) * dims[d].toStep + dims[d].toOffset;
}

void ExchangePlan::describe(int32_t sender, int32_t receiver, Transfer& transfer) const {
  for (Shape* shape : {&transfer.extents, &transfer.fromStart, &transfer.toStart})
    shape->resize(dims.size());
  transfer.elements = 1;
  for (size_t d = 0; d < dims.size(); ++d) {
    const ExchangeDim& dim = dims[d];
    const int64_t held = from_.memberOf(sender, fromAxes_[d]) * dim.fromBlock;
    const int64_t wanted = wantedFrom(receiver, d);
    const int64_t first = std::max(held, wanted);
    const int64_t end = std::min({dim.size, held + dim.fromBlock, wanted + dim.toLength});
    transfer.extents[d] = std::max<int64_t>(end - first, 0);
    transfer.fromStart[d] = first - held;
    transfer.toStart[d] = first - wanted;
    transfer.elements *= transfer.extents[d];
  }
}

bool ExchangePlan::getSend(int32_t wisher, Transfer& transfer) const {
  const int32_t receiver = wishers_.at(to_, wisher);
  if (replicaFor(receiver) != from_.memberOf(position_, replicaAxes_)) return false;
  transfer.peer = receiver;
  describe(position_, receiver, transfer);
  return true;
}

void ExchangePlan::getReceive(int32_t index, Transfer& transfer) const {
  transfer.peer = holders_.at(from_, index);
  describe(transfer.peer, position_, transfer);
}

void ExchangePlan::list(std::vector<Transfer>& sends, std::vector<Transfer>& receives) const {
  size_t count = 0;
  sends.resize(wisherCount());
  for (int32_t i = 0; i < wisherCount(); ++i) count += getSend(i, sends[count]) ? 1 : 0;
  sends.resize(count);
  receives.resize(receiveCount());
  for (int32_t i = 0; i < receiveCount(); ++i) getReceive(i, receives[i]);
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
