#include "tests/emulator/machine.h"

#include <cstring>

namespace heddle::emulator {
namespace {

constexpr uint64_t kFirstWindow = 200;
constexpr int64_t kMBarrierLimit = (1 << 20) - 1;

}  // namespace

uint64_t windowOf(Space space) {
  if (space == Space::kGeneric || space == Space::kGlobal) return 0;
  if (space == Space::kShared) space = Space::kClusterShared;
  return (kFirstWindow + static_cast<int>(space)) << Memory::kIndexShift;
}

Space spaceOf(uint64_t generic) {
  for (Space space : {Space::kClusterShared, Space::kLocal, Space::kParameter}) {
    if ((generic ^ windowOf(space)) >> 32 == 0) return space;
  }
  return Space::kGlobal;
}

std::optional<uint32_t> registersAtEntry(const Limits& limits) {
  uint64_t threads = std::max(volume(limits.requiredThreads), volume(limits.maximumThreads));
  if (limits.registers) return (limits.registers + 7) / 8 * 8;
  if (threads == 0) return std::nullopt;
  uint64_t resident = (threads + 127) / 128 * 128 * std::max(limits.blocksPerProcessor, 1u);
  return std::min<uint64_t>(256, 65536 / resident / 8 * 8);
}

uint32_t Queue::awaited(size_t pending) {
  for (; groups.size() > pending; groups.pop_front()) retired = groups.front();
  return retired;
}

void Queue::finish(Effects& effects, uint32_t last) {
  for (; !effects.empty() && effects.front().first <= last; effects.pop_front()) {
    effects.front().second();
  }
}

Queue& Warp::queue(Queue::Kind kind, int lane) {
  queues.resize(size_t{Queue::kKinds} * kLanes);
  std::unique_ptr<Queue>& found = queues[kind * kLanes + lane];
  if (!found) {
    found = std::make_unique<Queue>();
    found->agent = block->cluster->addAgent([this, kind] {
      static constexpr const char* kNames[] = {"a cp.async", "a bulk copy", "a tcgen05.mma",
                                               "a tcgen05.ld", "a tcgen05.st"};
      return fmt::format("{} of {}", kNames[kind], name());
    });
  }
  return *found;
}

std::string Warp::name() const { return fmt::format("warp {} of {}", index, block->name()); }

std::string MBarrier::name() const {
  return fmt::format("the mbarrier at byte {} of {}", offset - kSharedStart, block->name());
}

void MBarrier::arrive(uint32_t count) {
  if (count == 0 || count > pending) {
    misuse("{} arrivals on {}, whose phase lacks only {} of its {}", count, name(), pending,
           expected);
  }
  pending -= count;
  addBytes(0);
}

void MBarrier::addBytes(int64_t change) {
  bytes += change;
  if (std::abs(bytes) > kMBarrierLimit) misuse("{} bytes overflow {}", bytes, name());
  ++block->cluster->events;
  if (pending != 0 || bytes != 0) return;
  ++phase;
  pending = expected;
  released.join(gathered);
}

uint32_t MBarrier::beginCopy() {
  if (!copyAgent) {
    copyAgent = block->cluster->addAgent([this] { return "a copy that signals " + name(); });
  }
  copiesInFlight.insert(++copiesBegun);
  return copiesBegun;
}

void MBarrier::endCopy(uint32_t number, uint32_t size) {
  copiesInFlight.erase(number);
  gathered.learn(*copyAgent, copiesInFlight.empty() ? copiesBegun : *copiesInFlight.begin() - 1);
  addBytes(-int64_t{size});
}

std::string Block::name() const {
  const Dim3& grid = cluster->launch.grid;
  if (grid[1] == 1 && grid[2] == 1) return fmt::format("block {}", id[0]);
  return fmt::format("block ({}, {}, {})", id[0], id[1], id[2]);
}

std::byte* Block::sharedAt(uint64_t offset, uint32_t size) {
  if (offset < kSharedStart || offset > shared.size() || size > shared.size() - offset) {
    fail(Code::kIllegalAddress, "out of bounds: {} bytes at byte {} of the {} of shared memory",
         size, static_cast<int64_t>(offset - kSharedStart), shared.size() - kSharedStart);
  }
  return &shared[offset];
}

void Block::touch(uint32_t offset, uint32_t size, Access access, const Clock& clock) {
  for (uint32_t end = offset + size; offset < end;) {
    uint32_t count = std::min(end - offset, kCellBytes - offset % kCellBytes);
    access.parts = ((1u << count) - 1) << offset % kCellBytes;
    if (std::optional<Conflict> conflict = shadow.record(offset / kCellBytes, access, clock)) {
      uint32_t first = offset / kCellBytes * kCellBytes - kSharedStart +
                       std::countr_zero<uint32_t>(access.parts & conflict->earlier.parts);
      cluster->report(*conflict, access, "shared memory",
                      fmt::format("byte {} of {}", first, name()));
    }
    offset += count;
  }
}

void Block::visit(const Access& access) {
  if (liveWarps == 0) {
    fail(Code::kIllegalAddress, "early exit: {} has gone, and its shared memory with it", name());
  }
  visitors[access.agent] = access;
}

void Block::settle(int barrierId) {
  NamedBarrier& barrier = barriers[barrierId];
  uint32_t needed = barrier.expected ? barrier.expected / kLanes : liveWarps;
  if (barrier.arrived == 0 || uint32_t(std::popcount(barrier.arrived)) < needed) return;
  if (!barrier.expected) barrier.gathered.join(exited);
  for (int index : Lanes{barrier.arrived}) {
    Warp& warp = warps[index];
    if (warp.barrier != barrierId) continue;
    warp.barrier = -1;
    warp.barrierVotes = barrier.votes;
    warp.barrierVoters = barrier.voters;
    warp.clock.join(barrier.gathered);
  }
  barrier.arrived = barrier.votes = barrier.voters = 0;
  barrier.gathered.clear();
  ++cluster->events;
}

Cluster::Cluster(const Launch& launch, Memory& memory, GlobalShadow& shadow)
    : launch(launch), memory(memory), shadow(shadow), blocks(volume(launch.cluster)) {}

Agent Cluster::addAgent(std::function<std::string()> name) {
  agents.push_back(std::move(name));
  return agents.size() - 1;
}

void Cluster::report(const Conflict& conflict, const Access& later, const std::string& memoryName,
                     const std::string& place) const {
  const Access& earlier = conflict.earlier;
  auto describe = [&](const Access& access) {
    std::string who =
        &access == &earlier && conflict.kind == Conflict::kOtherCluster
            ? fmt::format("{} {}", blocks.size() > 1 ? "cluster" : "block", conflict.cluster)
            : agents[access.agent]();
    if (conflict.kind == Conflict::kWithinWarp)
      who = fmt::format("lane {} of {}", access.lane, who);
    return fmt::format("the {} on line {} by {}", access.is(Access::kWrite) ? "write" : "read",
                       access.line, who);
  };
  std::string kind = "race on " + memoryName;
  const char* relation = "is not ordered after";
  if (conflict.kind == Conflict::kUnfenced) {
    kind = "missing proxy fence";
    relation = "needs a fence.proxy.async after";
  } else if (earlier.is(Access::kQueued)) {
    if (!earlier.is(Access::kWrite))
      kind = "buffer reused while an asynchronous reader is in flight";
    relation = "does not wait for";
  }
  fail(Code::kLaunchFailed, "{}: at {}, {} {} {}", kind, place, describe(later), relation,
       describe(earlier));
}

void Cluster::settle() {
  bool anyone = false;
  for (const Block& block : blocks) {
    for (const Warp& warp : block.warps) {
      if (warp.live && warp.clusterArrivals == phase) return;
      anyone |= warp.clusterArrivals > phase;
    }
  }
  if (!anyone) return;
  ++phase;
  ++events;
  released.join(gathered);
}

Place Step::resolve(Space space, uint64_t address, uint32_t size, uint32_t alignment,
                    int lane) const {
  if (space == Space::kGeneric) {
    space = spaceOf(address);
    address -= windowOf(space);
  }
  if (address & (alignment - 1)) {
    fail(Code::kMisalignedAddress, "misaligned: lane {} needs a multiple of {}, and has {:#x}",
         lane, alignment, address);
  }
  const Launch& launch = cluster().launch;
  if (space == Space::kGlobal) {
    return {cluster().memory.at(address, size, launch.device), nullptr, 0, true};
  }
  if (space == Space::kShared || space == Space::kClusterShared) {
    uint64_t rank = address >> kRankShift;
    if (space == Space::kShared || rank >= cluster().blocks.size()) rank = block().rank;
    Block& owner = cluster().blocks[rank];
    uint64_t offset = address - (rank << kRankShift);
    return {owner.sharedAt(offset, size), &owner, static_cast<uint32_t>(offset)};
  }
  bool isLocal = space == Space::kLocal;
  uint64_t limit = isLocal ? launch.kernel->localBytes : launch.parameters.size();
  if (address > limit || size > limit - address) {
    fail(Code::kIllegalAddress, "out of bounds: {} bytes at byte {} of the {} of {}", size,
         static_cast<int64_t>(address), limit, isLocal ? "local memory" : "parameters");
  }
  if (isLocal) return {&warp.local[lane * limit + address]};
  return {const_cast<std::byte*>(&launch.parameters[address])};
}

MBarrier& Step::mbarrier(Space space, uint64_t address) const {
  Place place = resolve(space, address, 8, 8, *Lanes{lanes});
  if (!place.block) misuse("an mbarrier must be in shared memory");
  auto found = place.block->mbarriers.find(place.offset);
  if (found == place.block->mbarriers.end()) {
    misuse("there is no initialized mbarrier at byte {} of {}", place.offset - kSharedStart,
           place.block->name());
  }
  MBarrier& barrier = found->second;
  const Access& made = barrier.initialization;
  if (made.time > warp.clock.seen(made.agent)) {
    cluster().report({Conflict::kUnordered, made}, access(Access::kRead), "shared memory",
                     barrier.name());
  }
  // mbarrier.init leaves the object's host address in its bytes.
  auto stamp = reinterpret_cast<uint64_t>(&barrier);
  if (std::memcmp(place.data, &stamp, sizeof stamp) != 0) {
    misuse("{} has been overwritten", barrier.name());
  }
  return barrier;
}

std::vector<MBarrier*> Step::multicast(const MBarrier& named, uint32_t blocks) const {
  if (blocks == kNoMulticast) blocks = 1u << named.block->rank;
  if (blocks == 0 || blocks >> cluster().blocks.size()) {
    misuse("the multicast mask is {:#x} in a cluster of {}", blocks, cluster().blocks.size());
  }
  std::vector<MBarrier*> barriers;
  for (uint32_t rank : Lanes{blocks}) {
    barriers.push_back(&mbarrier(Space::kClusterShared, rank << kRankShift | named.offset));
  }
  return barriers;
}

void Step::arriveAfter(Queue& queue, std::vector<MBarrier*> barriers) const {
  uint32_t number = ++queue.issued;
  for (MBarrier* barrier : barriers) {
    if (barrier->block != warp.block) barrier->block->visit(access(queue, Access::kAtomic));
  }
  Clock known = warp.clock;
  known.learn(queue.agent, number);
  queue.effects.emplace_back(number, [known = std::move(known), barriers = std::move(barriers)] {
    for (MBarrier* barrier : barriers) {
      barrier->gathered.join(known);
      barrier->arrive(1);
    }
  });
  completeLater([&queue, number] { Queue::finish(queue.effects, number); });
}

void Step::touch(const Place& place, uint32_t size, const Access& made) const {
  if (place.isGlobal) {
    Cluster& own = cluster();
    if (own.launch.overlaps && !warp.hasAwaitedGrid) {
      fail(Code::kLaunchFailed,
           "race on global memory: with the kernel before, for which no griddepcontrol.wait has "
           "waited");
    }
    own.usesGlobalFlags |= made.is(Access::kAtomic);
    if (own.usesGlobalFlags) return;
    auto address = reinterpret_cast<uint64_t>(place.data);
    for (uint64_t end = address + size, count = 0; address < end; address += count) {
      count = std::min(end - address, kCellBytes - address % kCellBytes);
      if (auto conflict = own.shadow.record(address, count, made, own.index, warp.clock)) {
        own.report(*conflict, made, "global memory", own.memory.describe(place.data));
      }
    }
  }
  if (!place.block) return;
  if (place.block != warp.block) place.block->visit(made);
  place.block->touch(place.offset, size, made, warp.clock);
}

void Step::store(const Place& place, const void* data, uint32_t size, int lane) const {
  if (place.block || place.isGlobal) {
    bool same = std::memcmp(place.data, data, size) == 0;
    touch(place, size, access(Access::kWrite | (same ? Access::kUnchanging : 0), lane));
  }
  std::memcpy(place.data, data, size);
}

}  // namespace heddle::emulator
