#include "runtime/mesh/global_tensor.h"

#include <algorithm>

#include "runtime/cluster/messenger.h"

namespace heddle::runtime {
namespace {

bool isKnown(ShapeView shape) { return std::ranges::count(shape, kDynamicDim) == 0; }

Address addressOf(GlobalTensor::Tag tag, int32_t position) {
  return {tag.topic, 0, static_cast<int32_t>(tag.index), position};
}

}  // namespace

Status GlobalTensor::describe(const MeshRunner& runner, const Layout& layout, ElementType type,
                              ShapeView shape) {
  isSplit_ = !layout.isReplicated();
  if (layout.mesh.groupSize(layout.sumAxes) > 1 || (isSplit_ && bitsOf(type) < 8)) {
    return unsupported("a whole tensor of {} cannot have the layout {}", nameOf(type),
                       layout.spec());
  }
  world_ = &runner.world();
  devices_ = runner.devicesOn(layout.mesh);
  layout_ = {*std::ranges::find(runner.meshes(), layout.mesh), layout.dims, layout.sumAxes};
  type_ = type;
  isResident_ = false;
  isSizedByData_ = !isKnown(shape) || type == ElementType::kString;
  planRoutes();
  setShape(shape);
  if (type == ElementType::kString) return {};
  HEDDLE_ASSIGN(const int64_t bytes, isSizedByData_ ? 0 : byteSize(type, shape));
  return memory_.resize(*host_, bytes);
}

Status GlobalTensor::makeResident() {
  if (isSizedByData_) return unsupported("the size of a state on a mesh cannot depend on data");
  isResident_ = true;
  routes_.clear();
  shape_ = blockShape_;
  shape_.insert(shape_.begin(), std::ssize(devices_));
  HEDDLE_ASSIGN(const int64_t blockBytes, byteSize(type_, blockShape_));
  return memory_.resize(*host_, blockBytes * devices_.size());
}

/// A rank that holds no replica of a shard gets it from one of those that do.
void GlobalTensor::planRoutes() {
  const Mesh& mesh = layout_.mesh;
  const Layout::Axes replicaAxes = layout_.replicaAxes();
  routes_.clear();
  for (int32_t position = 0; position < mesh.size(); ++position) {
    if (mesh.memberOf(position, replicaAxes) != 0) continue;
    Route& route = routes_.emplace_back(Route{position});
    std::vector<int32_t> holders;
    for (int32_t replica = 0; replica < mesh.groupSize(replicaAxes); ++replica) {
      const int32_t holder = mesh.peerOf(position, replicaAxes, replica);
      holders.push_back(world_->rankOf(mesh.ids()[holder]));
      const std::optional<size_t> local = mesh.localIndexOf(holder);
      if (local && route.source == nullptr) route.source = &devices_[*local];
    }
    route.fromRank = holders[world_->rank() % holders.size()];
    for (int32_t rank = 0; rank < world_->rankCount(); ++rank) {
      if (holders[rank % holders.size()] == world_->rank() &&
          std::ranges::count(holders, rank) == 0) {
        route.toRanks.push_back(rank);
      }
    }
  }
}

void GlobalTensor::setShape(ShapeView shape) {
  shape_.assign(shape.begin(), shape.end());
  blockShape_ = layout_.blockShape(shape_);
  shards_.clear();
  if (!isKnown(shape_)) return;
  for (Route& route : routes_) route.region = layout_.shard(shape_, route.position);
  for (const LocalDevice& device : devices_)
    shards_.push_back(layout_.shard(shape_, device.position));
}

void GlobalTensor::bind(std::span<std::byte> memory) {
  if (type_ == ElementType::kString) memory_.alias(memory);
  memory_.bind(memory);
  // If there is no memory to return to, the next invoke says so.
  (void)memory_.resize(*host_, memory_.size());
}

std::span<std::byte> GlobalTensor::inPlace(const LocalDevice& device) const {
  if (isResident_) {
    const size_t bytes = memory_.size() / devices_.size();
    return {memory_.data() + device.local * bytes, bytes};
  }
  if (!isSplit_) return {memory_.data(), memory_.size()};
  const Region& shard = shards_[device.local];
  if (shard.extents != blockShape_) return {};
  std::span<std::byte> run;
  int runs = 0;
  forEachRun(shard.extents, {shape_, shard.start}, {blockShape_},
             [&](int64_t at, int64_t, int64_t count) {
               run = {memory_.data() + at * elementBytes(), count * elementBytes()};
               ++runs;
             });
  return runs == 1 ? run : std::span<std::byte>();
}

bool GlobalTensor::isSource(const LocalDevice& device) const {
  return std::ranges::count(routes_, &device, &Route::source) != 0;
}

void GlobalTensor::copyToBlock(const LocalDevice& device, std::byte* block) const {
  if (!isSplit_) {
    std::copy_n(memory_.data(), memory_.size(), block);
    return;
  }
  const Region& shard = shards_[device.local];
  copyBox(shard.extents, elementBytes(), block, {blockShape_}, memory_.data(),
          {shape_, shard.start});
}

/// A packet holds the global shape, and then the block.
Status GlobalTensor::send(Tag tag, BlockOf blockOf) const {
  Messenger& messenger = world_->messenger();
  for (const Route& route : routes_) {
    if (route.toRanks.empty()) continue;
    HEDDLE_ASSIGN(const TensorView block, blockOf(*route.source));
    const Bytes dims = std::as_bytes(block.shape);
    for (const int32_t rank : route.toRanks) {
      HEDDLE_ASSIGN(PacketPointer packet, messenger.packetFor(rank, addressOf(tag, route.position),
                                                              dims.size() + block.bytes));
      std::copy_n(block.data, block.bytes, std::ranges::copy(dims, packet->data()).out);
      HEDDLE_TRY(messenger.send(rank, std::move(packet)));
    }
  }
  return {};
}

Status GlobalTensor::gather(Tag tag, BlockOf blockOf) {
  for (const Route& route : routes_) {
    if (route.source == nullptr) continue;
    HEDDLE_ASSIGN(const TensorView block, blockOf(*route.source));
    HEDDLE_TRY(insert(tag, route, block));
  }
  for (const Route& route : routes_) {
    if (route.source != nullptr) continue;
    HEDDLE_ASSIGN(const PacketPointer packet,
                  world_->messenger().await(route.fromRank, addressOf(tag, route.position)));
    const size_t skipped = shape_.size() * sizeof(int64_t);
    if (packet->bytes < skipped) return invalidArgument("the ranks' models have different outputs");
    const ShapeView shape(reinterpret_cast<const int64_t*>(packet->data()), shape_.size());
    HEDDLE_TRY(
        insert(tag, route, {type_, shape, packet->data() + skipped, packet->bytes - skipped}));
  }
  return {};
}

Status GlobalTensor::insert(Tag tag, const Route& route, const TensorView& block) {
  if (isSizedByData_) {
    if (!std::ranges::equal(block.shape, shape_)) setShape(block.shape);
    HEDDLE_ASSIGN(const int64_t bytes, byteSize(type_, shape_));
    HEDDLE_TRY(memory_.resize(*host_, type_ == ElementType::kString ? block.bytes : bytes));
    if (!memory_.isBacked()) return bufferTooSmall("output", tag.index, memory_);
  }
  if (block.data >= memory_.data() && block.data < memory_.data() + memory_.size()) return {};
  HEDDLE_ASSIGN(const int64_t blockBytes, byteSize(type_, blockShape_));
  if (!std::ranges::equal(block.shape, shape_) || block.bytes < static_cast<size_t>(blockBytes)) {
    return invalidArgument("devices disagree on a shape: {} or {}", formatShape(block.shape),
                           formatShape(shape_));
  }
  if (isSplit_) {
    copyBox(route.region.extents, elementBytes(), memory_.data(), {shape_, route.region.start},
            block.data, {blockShape_});
  } else {
    std::copy_n(block.data, memory_.size(), memory_.data());
  }
  return {};
}

}  // namespace heddle::runtime
