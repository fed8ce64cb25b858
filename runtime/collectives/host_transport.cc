// A sender posts each box as a packet, and the receiver copies or combines it into place. Between
// threads, a large block, or one with many readers, is lent instead: they read it where it is. A
// small one is copied, so that the sender need not wait for them.
#include "runtime/collectives/host_transport.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#include "runtime/cluster/messenger.h"
#include "runtime/collectives/combine.h"

namespace heddle::runtime {
namespace {

/// Copying this much takes about as long as two cores need to notice each other a few times.
constexpr int64_t kLendFromBytes = 32 << 10;
/// From here on, reading every member's whole block costs more than a second meeting does.
constexpr int64_t kSplitSumFromBytes = 32 << 10;
/// Among more devices than this, a message from each to each is too much, however small.
constexpr int32_t kMostDirectPeers = 8;
/// A smaller part of a sum is not worth its messages.
constexpr int64_t kLeastPartBytes = 4 << 10;

/// One hop of an exchange.
struct Phase {
  const ExchangePlan* plan = nullptr;
  std::byte* to = nullptr;
  const std::byte* from = nullptr;
  int32_t taken = 0;  ///< Of the plan's receives.
  Transfer awaited;   ///< The next of them.
};

/// A block that other threads read in place.
struct alignas(128) Loan {
  std::atomic<uint64_t> start = 0;  ///< Which of the site's starts it is for. It is set last.
  const std::byte* block = nullptr;
  const Shape* shape = nullptr;
  std::atomic<int32_t> readers = 0;  ///< That have yet to finish.
};

/// An all-reduce among many: each member combines one part of the block, and they gather the parts.
struct SplitSum {
  int64_t elements = -1;
  ExchangePlan scatter;
  ExchangePlan gather;
  std::vector<std::byte> part;
};

struct Run {
  Exchange exchange;
  uint64_t starts = 0;  ///< Since the last failure. Every device counts alike.
  uint32_t phaseIndex = 0;
  Phase phase;
  bool isSplit = false;
  bool isActive = false;
  std::byte* hostTo = nullptr;
  SplitSum split;
  /// Copies of memory that the host cannot reach.
  std::vector<std::byte> stagedFrom;
  std::vector<std::byte> stagedTo;
  Transfer sent;              ///< Scratch.
  std::array<Loan, 2> loans;  ///< By phase.
};

/// What the other threads deliver to.
class alignas(128) Inbox {
 public:
  void put(PacketPointer packet) {
    const std::lock_guard lock(mutex_);
    packets_.push_back(std::move(packet));
    hasPackets_.store(true, std::memory_order_release);
  }

  void moveTo(std::vector<PacketPointer>& packets) {
    if (!hasPackets_.load(std::memory_order_acquire)) return;
    const std::lock_guard lock(mutex_);
    std::ranges::move(packets_, std::back_inserter(packets));
    packets_.clear();
    hasPackets_.store(false, std::memory_order_relaxed);
  }

 private:
  std::atomic<bool> hasPackets_ = false;
  std::mutex mutex_;
  std::vector<PacketPointer> packets_;
};

class HostEndpoint;

class HostTransport final : public Transport {
 public:
  HostTransport(World& world, std::span<const Mesh> meshes, std::span<const CollectiveSite> sites)
      : world(world), meshes(meshes), sites(sites) {
    for (const Mesh& mesh : meshes) endpoints.emplace_back(mesh.size());
  }

  Result<std::unique_ptr<Endpoint>> connect(uint32_t mesh, int32_t position, Device& device,
                                            Queue& queue) override;
  void abandon() override;

  World& world;
  std::span<const Mesh> meshes;
  std::span<const CollectiveSite> sites;
  /// By mesh and position; null for the devices of other ranks.
  std::vector<std::vector<HostEndpoint*>> endpoints;
};

class HostEndpoint final : public Endpoint {
 public:
  HostEndpoint(HostTransport& transport, uint32_t mesh, int32_t position, Device& device,
               Queue& queue)
      : transport_(transport),
        messenger_(transport.world.messenger()),
        mesh_(mesh),
        position_(position),
        isStaged_(!device.sharesHostMemory()),
        queue_(queue),
        runs_(transport.sites.size()) {}

  Status start(const Exchange& exchange) override {
    Run& run = runs_[exchange.site];
    if (run.isActive) return failure(StatusCode::kInternal, "a collective started twice");
    const ExchangePlan& plan = *exchange.plan;
    run.exchange = exchange;
    ++run.starts;
    run.hostTo = exchange.to;
    const std::byte* from = exchange.from;
    if (isStaged_) {
      run.stagedFrom.resize(plan.fromBytes);
      run.stagedTo.resize(plan.toBytes);
      HEDDLE_TRY(queue_.copy(run.stagedFrom.data(), from, plan.fromBytes));
      from = run.stagedFrom.data();
      run.hostTo = run.stagedTo.data();
    }
    HEDDLE_TRY(queue_.finish());
    run.isActive = true;
    active_.push_back(&run);
    run.isSplit = isWorthSplitting(siteOf(run), plan);
    if (!run.isSplit) return beginPhase(run, 0, plan, run.hostTo, from);
    HEDDLE_TRY(planSplitSum(siteOf(run), plan, run.split));
    return beginPhase(run, 0, run.split.scatter, run.split.part.data(), from);
  }

  Result<bool> poll(uint32_t site) override {
    HEDDLE_TRY(progress());
    return !runs_[site].isActive;
  }

  Status progress() override {
    if (reachesOtherRanks_) HEDDLE_TRY(messenger_.progress());
    if (active_.empty()) return {};
    inbox_.moveTo(arrived_);
    for (Run* run : active_) HEDDLE_TRY(advance(*run));
    std::erase_if(active_, [](const Run* run) { return !run->isActive; });
    return {};
  }

  void abandon() {
    inbox_.moveTo(arrived_);
    arrived_.clear();
    for (Run& run : runs_) {
      run.isActive = false;
      run.starts = 0;
      for (Loan& loan : run.loans) loan.start = loan.readers = 0;
    }
    active_.clear();
  }

 private:
  const CollectiveSite& siteOf(const Run& run) const { return transport_.sites[run.exchange.site]; }
  int32_t rankOf(uint32_t mesh, int32_t position) const {
    return transport_.world.rankOf(transport_.meshes[mesh].ids()[position]);
  }
  bool isSelf(uint32_t mesh, int32_t position) const {
    return mesh == mesh_ && position == position_;
  }

  /// Every device decides alike.
  static bool isWorthSplitting(const CollectiveSite& site, const ExchangePlan& plan) {
    return plan.termCount > 2 && site.fromMesh == site.toMesh &&
           (plan.toBytes >= kSplitSumFromBytes || plan.termCount > kMostDirectPeers) &&
           keepsBlocks(site, plan.dims);
  }

  Status planSplitSum(const CollectiveSite& site, const ExchangePlan& plan, SplitSum& split) const {
    const int64_t elementBytes = bitsOf(site.type) / 8;
    const int64_t elements = plan.toBytes / elementBytes;
    if (split.elements == elements) return {};
    const int64_t part = std::max(blockExtent(elements, plan.termCount),
                                  std::min(elements, kLeastPartBytes / elementBytes));
    CollectiveSite flat = site;
    flat.fromAxes = {{}};
    flat.toAxes = {site.reducedAxes};
    const ExchangeDim scatter = {elements, elements, part, 0, part};
    HEDDLE_ASSIGN(split.scatter,
                  ExchangePlan::make(flat, transport_.meshes, mesh_, position_, {&scatter, 1}));
    std::swap(flat.fromAxes, flat.toAxes);
    flat.reducedAxes.clear();
    const ExchangeDim gather = {elements, part, 0, 0, elements};
    HEDDLE_ASSIGN(split.gather,
                  ExchangePlan::make(flat, transport_.meshes, mesh_, position_, {&gather, 1}));
    split.part.resize(part * elementBytes);
    split.elements = elements;
    return {};
  }

  Status beginPhase(Run& run, uint32_t index, const ExchangePlan& plan, std::byte* to,
                    const std::byte* from) {
    run.phaseIndex = index;
    Phase& phase = run.phase;
    phase.plan = &plan;
    phase.to = to;
    phase.from = from;
    phase.taken = 0;
    awaitNext(phase);

    const CollectiveSite& site = siteOf(run);
    int32_t readers = 0;
    std::optional<bool> lends;
    for (int32_t wisher = 0; wisher < plan.wisherCount(); ++wisher) {
      if (!plan.getSend(wisher, run.sent) || isSelf(site.toMesh, run.sent.peer)) continue;
      // A stage of a pipeline must be free to run ahead of the next.
      const bool mayLend = site.fromMesh == site.toMesh &&
                           transport_.endpoints[site.toMesh][run.sent.peer] != nullptr;
      // A loan serves all readers or none, so the first decides.
      if (mayLend && !lends) {
        lends = plan.wisherCount() > kMostDirectPeers ||
                run.sent.elements * bitsOf(site.type) / 8 >= kLendFromBytes;
      }
      if (mayLend && *lends) {
        ++readers;
      } else {
        HEDDLE_TRY(send(run, run.sent));
      }
    }
    if (readers == 0) return {};
    Loan& loan = run.loans[index];
    loan.block = from;
    loan.shape = &plan.fromShape;
    loan.readers.store(readers, std::memory_order_relaxed);
    loan.start.store(run.starts, std::memory_order_release);
    return {};
  }

  /// Devices begin at different boxes: where all want the same, each at its own.
  void awaitNext(Phase& phase) const {
    const ExchangePlan& plan = *phase.plan;
    if (phase.taken == plan.receiveCount()) return;
    const int64_t index = phase.taken + int64_t{position_} * plan.termCount;
    plan.getReceive(static_cast<int32_t>(index % plan.receiveCount()), phase.awaited);
  }

  Status send(Run& run, const Transfer& transfer) {
    const CollectiveSite& site = siteOf(run);
    const Phase& phase = run.phase;
    const size_t elementBytes = bitsOf(site.type) / 8;
    const Address address = {run.exchange.site, run.phaseIndex, position_, transfer.peer};
    HostEndpoint* receiver = transport_.endpoints[site.toMesh][transfer.peer];
    const int32_t rank =
        receiver != nullptr ? messenger_.rank() : rankOf(site.toMesh, transfer.peer);
    HEDDLE_ASSIGN(PacketPointer packet,
                  messenger_.packetFor(rank, address, transfer.elements * elementBytes));
    copyBox(transfer.extents, elementBytes, packet->data(), {transfer.extents}, phase.from,
            {phase.plan->fromShape, transfer.fromStart});
    if (receiver != nullptr) {
      receiver->inbox_.put(std::move(packet));
      return {};
    }
    reachesOtherRanks_ = true;
    return messenger_.send(rank, std::move(packet));
  }

  Status advance(Run& run) {
    Phase& phase = run.phase;
    while (phase.taken < phase.plan->receiveCount()) {
      HEDDLE_ASSIGN(const bool isTaken,
                    take(run, phase.awaited, phase.taken % phase.plan->termCount));
      if (!isTaken) return {};
      ++phase.taken;
      awaitNext(phase);
    }
    if (run.isSplit && run.phaseIndex == 0) {
      HEDDLE_TRY(beginPhase(run, 1, run.split.gather, run.hostTo, run.split.part.data()));
      return advance(run);
    }
    for (const Loan& loan : run.loans) {
      if (loan.readers.load(std::memory_order_acquire) != 0) return {};
    }
    run.isActive = false;
    fill(run);
    return isStaged_ ? queue_.copy(run.exchange.to, run.hostTo, run.exchange.plan->toBytes)
                     : Status();
  }

  /// Gives false if the box has not arrived.
  Result<bool> take(Run& run, const Transfer& transfer, int32_t term) {
    const CollectiveSite& site = siteOf(run);
    const Phase& phase = run.phase;
    const Placed inBlock = {phase.plan->fromShape, transfer.fromStart};
    if (isSelf(site.fromMesh, transfer.peer)) {
      HEDDLE_TRY(place(run, transfer, term, phase.from, inBlock));
      return true;
    }
    const auto otherSize = [&] {
      return invalidArgument("{} gave the {} for {} a tensor of another size",
                             transport_.meshes[site.fromMesh].describeDevice(transfer.peer),
                             nameOf(site.kind), site.cause);
    };
    const Address address = {run.exchange.site, run.phaseIndex, transfer.peer, position_};
    PacketPointer packet;
    if (HostEndpoint* sender = transport_.endpoints[site.fromMesh][transfer.peer]) {
      Loan& loan = sender->runs_[run.exchange.site].loans[run.phaseIndex];
      if (loan.start.load(std::memory_order_acquire) == run.starts) {
        if (*loan.shape != phase.plan->fromShape) return otherSize();
        HEDDLE_TRY(place(run, transfer, term, loan.block, inBlock));
        loan.readers.fetch_sub(1, std::memory_order_release);
        return true;
      }
      packet = takeFirst(arrived_, [&](const Packet& other) { return other.address == address; });
    } else {
      HEDDLE_ASSIGN(packet, messenger_.receive(rankOf(site.fromMesh, transfer.peer), address));
      reachesOtherRanks_ = true;
    }
    if (!packet) return false;
    if (static_cast<int64_t>(packet->bytes) * 8 != transfer.elements * bitsOf(site.type))
      return otherSize();
    HEDDLE_TRY(place(run, transfer, term, packet->data(), {transfer.extents}));
    return true;
  }

  Status place(const Run& run, const Transfer& transfer, int32_t term, const std::byte* from,
               Placed fromPlace) {
    const CollectiveSite& site = siteOf(run);
    const size_t elementBytes = bitsOf(site.type) / 8;
    std::byte* to = run.phase.to;
    const Placed toPlace = {run.phase.plan->toShape, transfer.toStart};
    if (term == 0) {
      copyBox(transfer.extents, elementBytes, to, toPlace, from, fromPlace);
      return {};
    }
    const Combine combine = combinerFor(site.type, site.reduction);
    if (combine == nullptr) return unsupported("devices cannot combine {}", nameOf(site.type));
    // Leaves the kernels' floating-point mode, so that every device rounds alike.
    if (!isStaged_) HEDDLE_TRY(queue_.finish());
    forEachRun(transfer.extents, toPlace, fromPlace,
               [&](int64_t toAt, int64_t fromAt, int64_t count) {
                 combine(to + toAt * elementBytes, from + fromAt * elementBytes, count);
               });
    return {};
  }

  void fill(const Run& run) const {
    const CollectiveSite& site = siteOf(run);
    const ExchangePlan& plan = *run.exchange.plan;
    const size_t elementBytes = bitsOf(site.type) / 8;
    for (const Region& region : plan.fills) {
      const Placed where = {plan.toShape, region.start};
      forEachRun(region.extents, where, where, [&](int64_t at, int64_t, int64_t count) {
        std::byte* first = run.hostTo + at * elementBytes;
        std::memset(first, 0, count * elementBytes);
        for (int64_t i = 0; site.fill != 0 && i < count; ++i) {
          std::memcpy(first + i * elementBytes, &site.fill,
                      std::min(elementBytes, sizeof(site.fill)));
        }
      });
    }
  }

  Inbox inbox_;
  HostTransport& transport_;
  Messenger& messenger_;
  uint32_t mesh_;
  int32_t position_;
  bool isStaged_;
  Queue& queue_;
  std::vector<Run> runs_;  ///< By site.
  std::vector<Run*> active_;
  std::vector<PacketPointer> arrived_;  ///< From this rank's devices.
  /// The network moves packets only while it is polled.
  bool reachesOtherRanks_ = false;
};

Result<std::unique_ptr<Endpoint>> HostTransport::connect(uint32_t mesh, int32_t position,
                                                         Device& device, Queue& queue) {
  auto endpoint = std::make_unique<HostEndpoint>(*this, mesh, position, device, queue);
  endpoints[mesh][position] = endpoint.get();
  return endpoint;
}

void HostTransport::abandon() {
  for (const std::vector<HostEndpoint*>& ofMesh : endpoints) {
    for (HostEndpoint* endpoint : ofMesh) {
      if (endpoint != nullptr) endpoint->abandon();
    }
  }
}

}  // namespace

std::unique_ptr<Transport> openHostTransport(World& world, std::span<const Mesh> placed,
                                             std::span<const CollectiveSite> sites) {
  return std::make_unique<HostTransport>(world, placed, sites);
}

}  // namespace heddle::runtime
