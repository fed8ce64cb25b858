#include "runtime/cluster/world.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <mutex>
#include <numeric>
#include <set>
#include <tuple>

#include "core/targets/cpu_target.h"
#include "runtime/cluster/device_threads.h"
#include "runtime/cluster/messenger.h"
#include "runtime/plugins/adapters.h"
#include "runtime/plugins/plugin_set.h"

namespace heddle::runtime {
namespace {

// The fingerprints of the rounds that belong to no module.
enum : uint8_t { kExchangeRound = 1, kGatherRound, kAgreeRound };

/// What a rank tells the others about itself.
struct Member {
  std::string host;
  std::string visibleGpus;
  std::string heap;
  std::vector<HeddleProcessor> processors;

  std::string encode() const {
    return fmt::format("{1}{0}{2}{0}{3}{0}{4}", '\0', host, visibleGpus, heap,
                       textOf(std::as_bytes(std::span(processors))));
  }

  static Member decode(std::string_view text) {
    Member member;
    for (std::string* field : {&member.host, &member.visibleGpus, &member.heap}) {
      *field = text.substr(0, text.find('\0'));
      text.remove_prefix(std::min(text.size(), field->size() + 1));
    }
    member.processors.resize(text.size() / sizeof(HeddleProcessor));
    text.copy(reinterpret_cast<char*>(member.processors.data()),
              member.processors.size() * sizeof(HeddleProcessor));
    return member;
  }

  int32_t firstCore() const { return processors.empty() ? 0 : processors.front().core; }
};

Result<Member> describeSelf(const PluginSet* plugins) {
  Member self;
  std::array<char, HOST_NAME_MAX + 1> host = {};
  ::gethostname(host.data(), host.size() - 1);
  self.host = host.data();
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) self.visibleGpus = visible;
  const auto* topology = static_cast<const HeddleTopology*>(
      plugins ? plugins->findSymbol(HEDDLE_TOPOLOGY_SYMBOL) : nullptr);
  if (topology == nullptr) {
    cpu_set_t allowed;
    if (::sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return self;
    for (int32_t index = 0; index < CPU_SETSIZE; ++index) {
      if (CPU_ISSET(index, &allowed)) self.processors.push_back({index, -1, -1, -1});
    }
    return self;
  }
  if (topology->size < sizeof(*topology) || topology->list_processors == nullptr) {
    return invalidArgument("the plug-in's topology lacks its size or its function");
  }
  const HeddleProcessor* processors = nullptr;
  size_t count = 0;
  HEDDLE_TRY(fromPluginError(topology->list_processors(topology->data, &processors, &count),
                             StatusCode::kUnavailable));
  self.processors.assign(processors, processors + count);
  return self;
}

}  // namespace

struct World::State {
  std::shared_ptr<const PluginSet> plugins;
  DriverRegistry drivers;
  WorldOptions options;
  std::unique_ptr<Messenger> messenger;
  int threads = 1;
  std::vector<Member> members;  ///< By rank.
  /// The ranks in the order of their devices' ids: host by host, and core by core.
  std::vector<int32_t> order;
  int32_t deviceCount = 0;  ///< In all ranks; 0 until it is known.
  bool isCountGiven = false;
  std::map<std::string, std::weak_ptr<Device>> devices;
  /// By the number of devices. Worlds that run at once have their own.
  std::map<std::pair<const World*, size_t>, std::shared_ptr<DeviceThreads>> partitions;
  std::mutex mutex;  ///< For these two maps.

  int32_t ranks() const { return messenger->rankCount(); }

  /// The first ranks in the order have one device more than the rest.
  int32_t firstIdOf(int32_t slot) const {
    return slot * (deviceCount / ranks()) + std::min(slot, deviceCount % ranks());
  }
  int32_t slotOf(int32_t id) const {
    const int32_t few = deviceCount / ranks();
    const int32_t larger = deviceCount % ranks();
    if (ranks() == 1) return 0;
    return id < larger * (few + 1) ? id / (few + 1) : larger + (id - larger * (few + 1)) / few;
  }

  /// Ranks that see the same GPUs take them in turn.
  int32_t gpuOf(int32_t id) const {
    const int32_t own = slotOf(id);
    const Member& owner = members[order[own]];
    int32_t gpu = id - firstIdOf(own);
    for (int32_t slot = 0; slot < own; ++slot) {
      const Member& other = members[order[slot]];
      if (other.host == owner.host && other.visibleGpus == owner.visibleGpus) {
        gpu += firstIdOf(slot + 1) - firstIdOf(slot);
      }
    }
    return gpu;
  }

  Result<std::shared_ptr<Device>> open(const std::string& name) {
    const std::lock_guard lock(mutex);
    std::shared_ptr<Device> device = devices[name].lock();
    if (!device) {
      HEDDLE_ASSIGN(device, drivers.open(name == "cpu" ? options.cpuDriver : name));
      devices[name] = device;
    }
    return device;
  }

  /// The part of this rank's processors that is its own, if the ranks that may run on one divide
  /// it.
  double shareOfProcessors() const {
    const Member& self = members[messenger->rank()];
    std::map<int32_t, int> users;  // By the system's numbers, which no cpuset changes.
    for (const Member& member : members) {
      if (member.host != self.host) continue;
      for (const HeddleProcessor& processor : member.processors) ++users[processor.os_index];
    }
    double share = 0;
    for (const HeddleProcessor& processor : self.processors)
      share += 1.0 / users[processor.os_index];
    return self.processors.empty() ? 1 : share / static_cast<double>(self.processors.size());
  }

  /// Deals the devices out to the members.
  void settle() {
    orderRanks();
    const int64_t count = int64_t{options.devicesPerRank} * ranks();
    deviceCount = static_cast<int32_t>(std::min<int64_t>(count, kMaxMeshDevices));
    isCountGiven = count != 0;
  }

  void orderRanks() {
    std::map<std::string, size_t> hosts;
    for (const Member& member : members) hosts.emplace(member.host, hosts.size());
    order.resize(members.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int32_t rank) {
      return std::tuple(hosts[members[rank].host], members[rank].firstCore(), rank);
    });
  }
};

World::World(std::shared_ptr<State> state) : state_(std::move(state)) {}
World::~World() = default;

Result<std::shared_ptr<World>> World::create(const WorldOptions& options,
                                             std::shared_ptr<const PluginSet> plugins) {
  std::shared_ptr<World> world(new World(std::make_shared<State>()));
  State& state = *world->state_;
  state.plugins = std::move(plugins);
  state.options = options;
  if (state.plugins) state.drivers = state.plugins->drivers();
  HEDDLE_ASSIGN(state.messenger, Messenger::open(nullptr, options.timeoutSeconds));
  HEDDLE_ASSIGN(state.members.emplace_back(), describeSelf(state.plugins.get()));
  state.settle();
  world->setThreadCount(options.threads);
  return world;
}

Status World::join() {
  State& state = *state_;
  const void* network = state.plugins ? state.plugins->findSymbol(HEDDLE_NETWORK_SYMBOL) : nullptr;
  if (network == nullptr) return {};
  HEDDLE_TRY(messenger().join(*static_cast<const HeddleNetwork*>(network)));
  state.members.front().heap = messenger().heapName();
  // Whatever fails from here on, this rank finds itself among the members.
  state.members.resize(rankCount(), Member(state.members.front()));
  HEDDLE_ASSIGN(const std::vector<std::string> members, allGather(state.members[rank()].encode()));
  for (int32_t other = 0; other < rankCount(); ++other) {
    state.members[other] = Member::decode(members[other]);
    messenger().setHost(other, state.members[other].host);
    if (other != rank() && state.members[other].host == state.members[rank()].host)
      HEDDLE_TRY(messenger().mapHeap(other, state.members[other].heap));
  }
  state.settle();
  setThreadCount(state.options.threads);
  return expectSame("numbers of devices per rank", std::to_string(state.options.devicesPerRank));
}

std::shared_ptr<World> World::sideWorld() {
  std::shared_ptr<World> side(new World(state_));
  side->sideMessenger_ = *Messenger::open(nullptr, state_->options.timeoutSeconds);
  return side;
}

const std::shared_ptr<const PluginSet>& World::plugins() const { return state_->plugins; }
int32_t World::rank() const { return state_->messenger->rank(); }
int32_t World::rankCount() const { return state_->ranks(); }
int World::threadCount() const { return state_->threads; }
Messenger& World::messenger() { return sideMessenger_ ? *sideMessenger_ : *state_->messenger; }
void World::cancel() { messenger().cancel(); }

void World::setThreadCount(int threads) {
  const int cores = availableCores();
  constexpr double kRoundingSlack = 1e-6;
  const auto share = static_cast<int>(cores * state_->shareOfProcessors() + kRoundingSlack);
  state_->options.threads = threads;
  state_->threads = threads > 0 ? std::min(threads, cores) : std::max(1, share);
  state_->partitions.clear();
}

std::shared_ptr<DeviceThreads> World::threadsFor(size_t devices) {
  const std::lock_guard lock(state_->mutex);
  std::shared_ptr<DeviceThreads>& partition = state_->partitions[{this, devices}];
  if (!partition)
    partition =
        std::make_shared<DeviceThreads>(threadCount(), devices, state_->members[rank()].processors);
  return partition;
}

Result<Mesh> World::place(const Mesh& mesh) {
  State& state = *state_;
  const int32_t needed = std::ranges::max(mesh.ids()) + 1;
  if (needed > state.deviceCount &&
      (state.deviceCount == 0 || (rankCount() == 1 && !state.isCountGiven))) {
    state.deviceCount = needed;
  }
  if (needed > state.deviceCount) {
    return invalidArgument(
        "the mesh {} has device {}, but the {} ranks own {} devices in all, as {}", mesh.str(),
        needed - 1, rankCount(), state.deviceCount,
        state.isCountGiven ? "HEDDLE_DEVICES_PER_RANK says"
                           : "their first mesh did: set HEDDLE_DEVICES_PER_RANK");
  }
  std::vector<int32_t> local;
  std::ranges::copy_if(mesh.ids(), std::back_inserter(local),
                       [&](int32_t id) { return rankOf(id) == rank(); });
  return mesh.withLocalIds(local);
}

int32_t World::rankOf(int32_t id) const { return state_->order[state_->slotOf(id)]; }

Result<std::shared_ptr<Device>> World::device(const std::string& driver, int32_t id) {
  return state_->open(driver == "cuda" ? fmt::format("cuda:{}", state_->gpuOf(id)) : driver);
}

Result<std::shared_ptr<Device>> World::deviceFor(const Mesh& placed) {
  if (placed.isRemote()) return state_->open(placed.driver());
  return device(placed.driver(), placed.ids()[placed.localPositions().front()]);
}

Location World::locate(const Mesh& placed, int32_t id) const {
  const State& state = *state_;
  const int32_t slot = state.slotOf(id);
  const Member& owner = state.members[rankOf(id)];
  Location location = {.rank = rankOf(id), .host = owner.host};
  if (placed.driver() == "cuda") location.gpu = state.gpuOf(id);
  // A rank's devices divide its processors among them, in the order of their positions.
  size_t index = 0;
  size_t count = 0;
  for (const int32_t other : placed.ids()) {
    if (other == id) index = count;
    if (state.slotOf(other) == slot) ++count;
  }
  if (const auto share =
          DeviceThreads::shareOf(owner.processors, index, std::max<size_t>(count, 1));
      !share.empty()) {
    location.package = share.front().package;
    location.numaNode = share.front().numa_node;
    location.core = share.front().core;
  }
  return location;
}

std::vector<int32_t> World::devicesAt(const Mesh& placed, const Location& where) const {
  const auto admits = [](int32_t wanted, int32_t actual) { return wanted < 0 || wanted == actual; };
  std::vector<int32_t> ids;
  std::ranges::copy_if(placed.ids(), std::back_inserter(ids), [&](int32_t id) {
    const Location at = locate(placed, id);
    return admits(where.rank, at.rank) && (where.host.empty() || where.host == at.host) &&
           admits(where.package, at.package) && admits(where.numaNode, at.numaNode) &&
           admits(where.core, at.core) && admits(where.gpu, at.gpu);
  });
  return ids;
}

Status World::exchange(std::span<const Outgoing> sends, std::span<const Incoming> receives,
                       FunctionRef<void()> pause) {
  std::vector<int32_t> ranks;
  for (const Outgoing& send : sends) ranks.push_back(send.rank);
  for (const Incoming& receive : receives) ranks.push_back(receive.rank);
  std::ranges::sort(ranks);
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  if (!ranks.empty() && (ranks.front() < 0 || ranks.back() >= rankCount())) {
    return invalidArgument("an exchange names a rank outside the {} that there are", rankCount());
  }
  std::erase(ranks, rank());
  return messenger().round(ranks, kExchangeRound, Messenger::Ending::kAlone, [&]() -> Status {
    std::vector<Bytes> own;
    for (const auto& [to, bytes] : sends) {
      if (to == rank()) own.push_back(bytes);
      if (to != rank()) HEDDLE_TRY(messenger().sendCopy(to, {Address::kBytes}, bytes));
    }
    auto nextOwn = own.begin();
    for (const auto& [from, room] : receives) {
      PacketPointer packet;
      if (from != rank()) {
        HEDDLE_ASSIGN(packet, messenger().await(from, {Address::kBytes}, pause));
      } else if (nextOwn == own.end()) {
        return invalidArgument("rank {} waits for more than it sends itself", from);
      }
      const Bytes bytes = packet ? packet->payload() : *nextOwn++;
      if (bytes.size() != room.size()) {
        return invalidArgument("rank {} sent {} bytes, and rank {} expected {}", from, bytes.size(),
                               rank(), room.size());
      }
      std::ranges::copy(bytes, room.begin());
    }
    return {};
  });
}

Result<std::vector<std::string>> World::allGather(std::string_view text) {
  std::vector<std::string> texts(rankCount());
  texts[rank()] = text;
  const std::span<const int32_t> others = messenger().otherRanks();
  HEDDLE_TRY(messenger().round(others, kGatherRound, Messenger::Ending::kAlone, [&]() -> Status {
    for (const int32_t to : others)
      HEDDLE_TRY(messenger().sendCopy(to, {Address::kBytes}, bytesOf(text)));
    for (const int32_t from : others) {
      HEDDLE_ASSIGN(const PacketPointer packet, messenger().await(from, {Address::kBytes}));
      texts[from] = textOf(packet->payload());
    }
    return {};
  }));
  return texts;
}

Status World::expectSame(std::string_view what, std::string_view text) {
  HEDDLE_ASSIGN(const std::vector<std::string> texts, allGather(text));
  const auto other =
      std::ranges::find_if(texts, [&](const std::string& t) { return t != texts.front(); });
  if (other == texts.end()) return {};
  return invalidArgument("the ranks were given different {}: rank 0 has '{}', and rank {} has '{}'",
                         what, texts.front(), other - texts.begin(), *other);
}

Status World::agree(const Status& status) {
  return messenger().round(messenger().otherRanks(), kAgreeRound, Messenger::Ending::kAgreed,
                           [&] { return status; });
}

Status World::agreeOn(const Mesh& placed, uint64_t fingerprint, const Status& status) {
  std::set<int32_t> owners;
  for (const int32_t id : placed.ids()) owners.insert(rankOf(id));
  if (owners.erase(rank()) == 0) return status;
  return messenger().round(std::vector(owners.begin(), owners.end()), fingerprint,
                           Messenger::Ending::kAgreed, [&] { return status; });
}

}  // namespace heddle::runtime
