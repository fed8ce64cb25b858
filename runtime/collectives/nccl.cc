// An exchange has two rounds. The first reduces within each group, if the site has a reduction. The
// second moves boxes from point to point. Each GPU does both on a stream of its own, beside its
// kernels. NCCL wants one thread's GPUs called together, so the last to start issues for them all.
#include "runtime/collectives/nccl.h"

#include <dlfcn.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>

#include "core/base/align.h"
#include "runtime/cluster/messenger.h"
#include "runtime/collectives/nccl_abi.h"
#include "runtime/devices/cuda/box_copier.h"
#include "runtime/devices/cuda/queue.h"

#define HEDDLE_NCCL(function, ...) check(#function, api_.function(__VA_ARGS__))

namespace heddle::runtime {
namespace {

namespace abi = cuda::abi;
using Axes = Layout::Axes;

constexpr size_t kPieceAlignment = 256;

std::optional<int> ncclTypeOf(ElementType type) {
  using enum ElementType;
  for (const auto& [ours, theirs] : {std::pair{kBool, nccl::kUint8},
                                     {kInt8, nccl::kInt8},
                                     {kUInt8, nccl::kUint8},
                                     {kInt32, nccl::kInt32},
                                     {kUInt32, nccl::kUint32},
                                     {kInt64, nccl::kInt64},
                                     {kUInt64, nccl::kUint64},
                                     {kFloat16, nccl::kFloat16},
                                     {kBFloat16, nccl::kBfloat16},
                                     {kFloat32, nccl::kFloat32},
                                     {kFloat64, nccl::kFloat64}}) {
    if (ours == type) return theirs;
  }
  return std::nullopt;
}

int ncclOperationOf(const CollectiveSite& site) {
  using enum CollectiveReduction;
  if (site.type == ElementType::kBool) {
    return site.reduction == kSum || site.reduction == kMax ? nccl::kMax : nccl::kMin;
  }
  constexpr std::array kOperations = {nccl::kSum, nccl::kProd, nccl::kMin, nccl::kMax};
  return kOperations[static_cast<size_t>(site.reduction)];
}

/// Whether each member of a group wants a share of the group's own block, and nothing else. All
/// devices agree on it.
bool isReduceScatter(const CollectiveSite& site, std::span<const ExchangeDim> dims) {
  size_t scattered = 0;
  for (size_t d = 0; d < dims.size(); ++d) {
    if (keepsExtent(site, dims[d], d)) continue;
    if (!site.fromAxes[d].empty()) return false;
    for (const int axis : site.toAxes[d]) {
      if (std::ranges::count(site.reducedAxes, axis) == 0) return false;
      ++scattered;
    }
  }
  return scattered == site.reducedAxes.size();
}

/// Where a box starts in an array, in elements, if it is one stretch there.
std::optional<int64_t> offsetIfContiguous(ShapeView extents, ShapeView shape, ShapeView start) {
  int64_t offset = 0;
  bool isSpread = false;
  for (size_t d = 0; d < extents.size(); ++d) {
    if (isSpread && extents[d] != shape[d]) return std::nullopt;
    isSpread = isSpread || extents[d] != 1;
    offset = offset * shape[d] + start[d];
  }
  return offset;
}

/// A site's state on one GPU.
struct Round {
  enum class Stage : uint8_t { kIdle, kStarted, kIssued };

  Stage stage = Stage::kIdle;
  Exchange exchange;
  std::vector<Transfer> sends;
  std::vector<Transfer> receives;
  cuda::Owned<abi::Event> ready;  ///< The operand is computed.
  cuda::Owned<abi::Event> done;
  Buffer fill;  ///< One element.
};

/// A box that travels in the second round, as one stretch of memory.
struct Message {
  const Transfer* transfer;
  std::byte* data;
  bool isPacked;
};

/// One local GPU of one mesh.
struct GpuMember {
  uint32_t mesh = 0;
  int32_t position = 0;
  cuda::CudaQueue* queue = nullptr;
  std::shared_ptr<cuda::Gpu> gpu;
  cuda::Owned<abi::Stream> stream;
  std::optional<cuda::BoxCopier> copier;
  /// For each set of axes, the communicator of this GPU's group along them.
  std::map<Axes, nccl::Comm> comms;
  std::map<uint32_t, Round> rounds;
  /// Exchanges follow each other on the stream, so they share the last of these. The others were
  /// too small, and may still be in use.
  std::vector<Buffer> workspaces;
  size_t workspaceBytes = 0;

  // The exchange that is being issued.
  const ExchangePlan* plan = nullptr;
  const Round* round = nullptr;
  std::byte* to = nullptr;
  const std::byte* from = nullptr;
  std::byte* spare = nullptr;
  std::vector<Message> sends;
  std::vector<Message> receives;

  std::byte* take(size_t bytes) {
    return std::exchange(spare, spare + alignUp(bytes, kPieceAlignment));
  }
};

using Members = std::span<GpuMember* const>;
/// By the position of each group's first member.
using GroupIds = std::map<int32_t, nccl::UniqueId>;

class NcclTransport final : public Transport {
 public:
  NcclTransport(World& world, std::span<const Mesh> meshes, std::span<const CollectiveSite> sites)
      : world_(world),
        meshes_(meshes.begin(), meshes.end()),
        sites_(sites.begin(), sites.end()),
        byMesh_(meshes.size()) {}
  ~NcclTransport() override { close(/*abort=*/false); }

  Status load() {
    // Like the driver, it starts threads, so it is never unmapped.
    void* library = ::dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (library == nullptr) {
      return failure(StatusCode::kUnavailable, "a mesh of GPUs needs NCCL: {}", ::dlerror());
    }
    library_.reset(library, ::dlclose);
    const auto find = [&]<typename Function>(Function& function, const char* symbol) {
      function = reinterpret_cast<Function>(::dlsym(library, symbol));
      return function != nullptr
                 ? Status()
                 : failure(StatusCode::kUnavailable, "this NCCL is too old: it lacks {}", symbol);
    };
#define HEDDLE_RESOLVE(result, name, ...) HEDDLE_TRY(find(api_.name, #name));
    HEDDLE_NCCL_FUNCTIONS(HEDDLE_RESOLVE)
#undef HEDDLE_RESOLVE
    return {};
  }

  Result<std::unique_ptr<Endpoint>> connect(uint32_t mesh, int32_t position, Device&,
                                            Queue& queue) override {
    auto member = std::make_unique<GpuMember>();
    member->mesh = mesh;
    member->position = position;
    member->queue = dynamic_cast<cuda::CudaQueue*>(&queue);
    if (member->queue == nullptr) return invalidArgument("NCCL needs devices of the driver cuda");
    member->gpu = member->queue->gpu().shared_from_this();
    HEDDLE_ASSIGN(member->stream, member->gpu->createStream());
    HEDDLE_ASSIGN(member->copier, cuda::BoxCopier::create(member->gpu));
    for (uint32_t site = 0; site < sites_.size(); ++site) {
      if (sites_[site].fromMesh != mesh || !ncclCarries(sites_[site])) continue;
      Round& round = member->rounds[site];
      HEDDLE_ASSIGN(round.ready, member->gpu->createEvent(abi::kEventDisableTiming));
      HEDDLE_ASSIGN(round.done, member->gpu->createEvent(abi::kEventDisableTiming));
    }
    byMesh_[mesh].push_back(member.get());
    return std::make_unique<End>(*this, *members_.emplace_back(std::move(member)));
  }

  void abandon() override {
    for (const auto& member : members_) {
      for (auto& [site, round] : member->rounds) round.stage = Round::Stage::kIdle;
    }
    // Alone, this process has issued every exchange for all of its GPUs or for none, unless NCCL
    // itself failed. Another rank may never join one that is under way.
    if (world_.rankCount() > 1 || hasFailed_) close(/*abort=*/true);
    drain();
    hasFailed_ = false;
  }

 private:
  class End final : public Endpoint {
   public:
    End(NcclTransport& transport, GpuMember& member) : transport_(transport), member_(member) {}
    Status start(const Exchange& exchange) override { return transport_.start(member_, exchange); }
    Result<bool> poll(uint32_t site) override { return transport_.poll(member_, site); }

   private:
    NcclTransport& transport_;
    GpuMember& member_;
  };

  Status check(const char* function, nccl::Code code) {
    if (code == nccl::kSuccess) return {};
    hasFailed_ = true;
    return failure(StatusCode::kUnavailable, "{} failed: {}", function,
                   api_.ncclGetErrorString(code));
  }

  static Status forEach(Members members, FunctionRef<Status(GpuMember&)> work) {
    for (GpuMember* member : members)
      HEDDLE_TRY(member->gpu->inContext([&] { return work(*member); }));
    return {};
  }

  Status inGroup(Members members, FunctionRef<Status(GpuMember&)> work) {
    // With no context current, NCCL would make one on the first GPU of the machine.
    return members.front()->gpu->inContext([&]() -> Status {
      HEDDLE_TRY(HEDDLE_NCCL(ncclGroupStart));
      const Status called = forEach(members, work);
      const Status ended = HEDDLE_NCCL(ncclGroupEnd);
      return called.ok() ? ended : called;
    });
  }

  /// Each group's first member makes its id, and sends it to the others. That is part of the run's
  /// own round, so it cannot be a World::exchange.
  Result<GroupIds> shareIds(uint32_t index, const Axes& axes) {
    const Mesh& mesh = meshes_[index];
    Messenger& messenger = world_.messenger();
    const auto rankAt = [&](int32_t position) { return world_.rankOf(mesh.ids()[position]); };
    const auto addressOf = [&](int32_t first, int32_t position) {
      return Address{Address::kBytes, index, first, position};
    };
    GroupIds ids;
    std::vector<int32_t> receivers;
    for (int32_t position = 0; position < mesh.size(); ++position) {
      const int32_t first = mesh.peerOf(position, axes, 0);
      if (rankAt(first) != messenger.rank()) continue;
      if (position == first) HEDDLE_TRY(HEDDLE_NCCL(ncclGetUniqueId, &ids[first]));
      if (rankAt(position) == messenger.rank()) continue;
      receivers.push_back(rankAt(position));
      HEDDLE_TRY(
          messenger.sendCopy(receivers.back(), addressOf(first, position), ids[first].bytes));
    }
    for (const int32_t position : mesh.localPositions()) {
      const int32_t first = mesh.peerOf(position, axes, 0);
      if (rankAt(first) == messenger.rank()) continue;
      HEDDLE_ASSIGN(const PacketPointer packet,
                    messenger.await(rankAt(first), addressOf(first, position)));
      if (packet->bytes != sizeof(nccl::UniqueId)) {
        return failure(StatusCode::kInternal, "rank {} sent no id for NCCL", rankAt(first));
      }
      std::ranges::copy(packet->payload(), ids[first].bytes.begin());
    }
    // NCCL is about to block this thread until the receivers have their ids.
    HEDDLE_TRY(messenger.flush(receivers));
    return ids;
  }

  /// Makes the communicators of the groups along `axes`, if they do not exist.
  Status join(Members members, const Axes& axes) {
    if (members.front()->comms.contains(axes)) return {};
    const Mesh& mesh = meshes_[members.front()->mesh];
    HEDDLE_ASSIGN(GroupIds ids, shareIds(members.front()->mesh, axes));
    return inGroup(members, [&](GpuMember& member) {
      return HEDDLE_NCCL(ncclCommInitRank, &member.comms[axes], mesh.groupSize(axes),
                         ids[mesh.peerOf(member.position, axes, 0)],
                         mesh.memberOf(member.position, axes));
    });
  }

  void drain() {
    for (const auto& member : members_) {
      const cuda::Gpu& gpu = *member->gpu;
      gpu.warn([&] {
        return gpu.inContext(
            [&] { return HEDDLE_CUDA(gpu, cuStreamSynchronize, member->stream.get()); });
      });
    }
  }

  void close(bool abort) {
    if (!abort) drain();
    std::vector<GpuMember*> members;
    for (const auto& member : members_) {
      if (!member->comms.empty()) members.push_back(member.get());
    }
    if (members.empty()) return;
    const auto closeAll = [&](GpuMember& member) {
      for (const auto& [axes, comm] : std::exchange(member.comms, {})) {
        if (comm == nullptr) continue;
        member.gpu->warn([&] {
          return abort ? HEDDLE_NCCL(ncclCommAbort, comm) : HEDDLE_NCCL(ncclCommDestroy, comm);
        });
      }
      return Status();
    };
    // An abort waits for its GPU, which may be stuck in another communicator's kernel. A group
    // stops them all before it waits for any.
    members.front()->gpu->warn(
        [&] { return abort ? inGroup(members, closeAll) : forEach(members, closeAll); });
  }

  Status start(GpuMember& member, const Exchange& exchange) {
    Round& round = member.rounds.at(exchange.site);
    HEDDLE_ASSIGN(const abi::Stream kernels, member.queue->stream());
    HEDDLE_TRY(member.gpu->inContext(
        [&] { return HEDDLE_CUDA(*member.gpu, cuEventRecord, round.ready.get(), kernels); }));
    round.exchange = exchange;
    round.stage = Round::Stage::kStarted;
    const Members members = byMesh_[member.mesh];
    const auto hasStarted = [&](const GpuMember* other) {
      return other->rounds.at(exchange.site).stage == Round::Stage::kStarted;
    };
    return std::ranges::all_of(members, hasStarted) ? issue(members, exchange.site) : Status();
  }

  Result<bool> poll(GpuMember& member, uint32_t site) {
    Round& round = member.rounds.at(site);
    if (round.stage != Round::Stage::kIssued) return round.stage == Round::Stage::kIdle;
    const cuda::Gpu& gpu = *member.gpu;
    // A stream that waited for a dead rank could not be given up, so the host does that waiting.
    bool isDone = true;
    if (world_.rankCount() > 1) {
      HEDDLE_TRY(gpu.inContext([&] {
        const abi::Code code = gpu.api().cuEventQuery(round.done.get());
        isDone = code != abi::kErrorNotReady;
        return isDone ? gpu.check("cuEventQuery", code) : Status();
      }));
    }
    for (const auto& [axes, comm] : member.comms) {
      nccl::Code code = nccl::kSuccess;
      HEDDLE_TRY(HEDDLE_NCCL(ncclCommGetAsyncError, comm, &code));
      HEDDLE_TRY(check("an exchange through NCCL", code));
    }
    if (!isDone) return false;
    HEDDLE_ASSIGN(const abi::Stream kernels, member.queue->stream());
    HEDDLE_TRY(gpu.inContext(
        [&] { return HEDDLE_CUDA(gpu, cuStreamWaitEvent, kernels, round.done.get(), 0); }));
    round.stage = Round::Stage::kIdle;
    return true;
  }

  Status issue(Members members, uint32_t index) {
    const CollectiveSite& site = sites_[index];
    const Mesh& mesh = meshes_[site.fromMesh];
    HEDDLE_TRY(forEach(
        members, [&](GpuMember& member) { return begin(member, site, member.rounds.at(index)); }));
    const bool reduces = mesh.groupSize(site.reducedAxes) > 1;
    if (reduces && isReduceScatter(site, members.front()->plan->dims)) {
      HEDDLE_TRY(reduceScatter(members, site));
    } else {
      if (reduces) HEDDLE_TRY(allReduce(members, site));
      HEDDLE_TRY(moveBoxes(members, site));
    }
    return forEach(members,
                   [&](GpuMember& member) { return end(member, site, member.rounds.at(index)); });
  }

  static size_t elementBytes(const CollectiveSite& site) { return bitsOf(site.type) / 8; }

  static Status begin(GpuMember& member, const CollectiveSite& site, Round& round) {
    const ExchangePlan& plan = *round.exchange.plan;
    plan.list(round.sends, round.receives);
    // The most that any of the paths below takes.
    size_t bytes =
        alignUp(std::max(plan.fromBytes, plan.toBytes * plan.termCount), kPieceAlignment);
    if (plan.termCount == 1) bytes = 0;
    for (const Transfer& send : round.sends) {
      if (offsetIfContiguous(send.extents, plan.fromShape, send.fromStart)) continue;
      bytes += alignUp(send.elements * elementBytes(site), kPieceAlignment);
    }
    bytes += plan.toBytes + round.receives.size() * kPieceAlignment;
    if (member.workspaces.empty() || bytes > member.workspaceBytes) {
      bytes = std::max(bytes, 2 * member.workspaceBytes);
      HEDDLE_ASSIGN(Buffer larger, member.gpu->allocate(bytes));
      member.workspaces.push_back(std::move(larger));
      member.workspaceBytes = bytes;
    }
    member.plan = &plan;
    member.round = &round;
    member.to = round.exchange.to;
    member.from = round.exchange.from;
    member.spare = member.workspaces.back().get();
    return HEDDLE_CUDA(*member.gpu, cuStreamWaitEvent, member.stream.get(), round.ready.get(), 0);
  }

  static Status end(GpuMember& member, const CollectiveSite& site, Round& round) {
    if (!member.plan->fills.empty() && !round.fill) {
      const std::array<uint64_t, 2> element = {site.fill};
      HEDDLE_ASSIGN(round.fill, member.gpu->allocate(sizeof(element), element.data()));
    }
    for (const Region& region : member.plan->fills) {
      HEDDLE_TRY(member.copier->copy(member.stream.get(), region.extents, elementBytes(site),
                                     member.to, {member.plan->toShape, region.start},
                                     round.fill.get(), {}));
    }
    round.stage = Round::Stage::kIssued;
    return HEDDLE_CUDA(*member.gpu, cuEventRecord, round.done.get(), member.stream.get());
  }

  Status reduceScatter(Members members, const CollectiveSite& site) {
    const Mesh& mesh = meshes_[site.fromMesh];
    const size_t width = elementBytes(site);
    const int64_t count = members.front()->plan->toBytes / static_cast<int64_t>(width);
    if (count == 0) return {};
    HEDDLE_TRY(join(members, site.reducedAxes));
    HEDDLE_TRY(forEach(members, [&](GpuMember& member) -> Status {
      const ExchangePlan& plan = *member.plan;
      const auto placeOf = [&](const Transfer& send) {
        return count * mesh.memberOf(send.peer, site.reducedAxes);
      };
      const auto isInPlace = [&](const Transfer& send) {
        return send.elements == count &&
               offsetIfContiguous(send.extents, plan.fromShape, send.fromStart) == placeOf(send);
      };
      if (std::ssize(member.round->sends) == plan.termCount &&
          std::ranges::all_of(member.round->sends, isInPlace)) {
        return {};
      }
      // What lies between the boxes is reduced too, and then replaced by the fills.
      std::byte* shares = member.take(plan.toBytes * plan.termCount);
      for (const Transfer& send : member.round->sends) {
        HEDDLE_TRY(member.copier->copy(member.stream.get(), send.extents, width,
                                       shares + placeOf(send) * width, {plan.toShape, send.toStart},
                                       member.from, {plan.fromShape, send.fromStart}));
      }
      member.from = shares;
      return {};
    }));
    return inGroup(members, [&](GpuMember& member) {
      return HEDDLE_NCCL(ncclReduceScatter, member.from, member.to, count,
                         ncclTypeOf(site.type).value_or(-1), ncclOperationOf(site),
                         member.comms[site.reducedAxes], member.stream.get());
    });
  }

  Status allReduce(Members members, const CollectiveSite& site) {
    const int64_t bytes = members.front()->plan->fromBytes;
    if (bytes == 0) return {};
    HEDDLE_TRY(join(members, site.reducedAxes));
    return inGroup(members, [&](GpuMember& member) {
      std::byte* total = keepsBlocks(site, member.plan->dims) ? member.to : member.take(bytes);
      return HEDDLE_NCCL(ncclAllReduce, std::exchange(member.from, total), total,
                         bytes / elementBytes(site), ncclTypeOf(site.type).value_or(-1),
                         ncclOperationOf(site), member.comms[site.reducedAxes],
                         member.stream.get());
    });
  }

  /// Copies what stays on the GPU, and packs the boxes that are not one stretch.
  Status pack(GpuMember& member, const CollectiveSite& site) const {
    const Mesh& mesh = meshes_[site.fromMesh];
    const ExchangePlan& plan = *member.plan;
    const size_t width = elementBytes(site);
    // After a reduction, all of a group hold the same. Each serves those at its place in theirs.
    const auto isPartner = [&](const Transfer& transfer) {
      return mesh.memberOf(transfer.peer, site.reducedAxes) ==
             mesh.memberOf(member.position, site.reducedAxes);
    };
    const auto messageOf = [&](const Transfer& transfer, const std::byte* array, Placed place) {
      const auto offset = offsetIfContiguous(transfer.extents, place.shape, place.start);
      return offset ? Message{&transfer, const_cast<std::byte*>(array) + *offset * width, false}
                    : Message{&transfer, member.take(transfer.elements * width), true};
    };
    member.sends.clear();
    member.receives.clear();
    for (const Transfer& send : member.round->sends) {
      if (!isPartner(send)) continue;
      const Placed place = {plan.fromShape, send.fromStart};
      if (send.peer == member.position) {
        HEDDLE_TRY(member.copier->copy(member.stream.get(), send.extents, width, member.to,
                                       {plan.toShape, send.toStart}, member.from, place));
        continue;
      }
      const Message& message = member.sends.emplace_back(messageOf(send, member.from, place));
      if (!message.isPacked) continue;
      HEDDLE_TRY(member.copier->copy(member.stream.get(), send.extents, width, message.data,
                                     {send.extents}, member.from, place));
    }
    for (const Transfer& receive : member.round->receives) {
      if (!isPartner(receive) || receive.peer == member.position) continue;
      member.receives.push_back(messageOf(receive, member.to, {plan.toShape, receive.toStart}));
    }
    return {};
  }

  Status moveBoxes(Members members, const CollectiveSite& site) {
    const ExchangePlan& anyPlan = *members.front()->plan;
    if (anyPlan.termCount > 1 && keepsBlocks(site, anyPlan.dims)) return {};
    // Along all axes, a member's number is its position.
    Axes all(meshes_[site.fromMesh].axes().size());
    std::iota(all.begin(), all.end(), 0);
    const size_t width = elementBytes(site);
    HEDDLE_TRY(join(members, all));
    HEDDLE_TRY(forEach(members, [&](GpuMember& member) { return pack(member, site); }));
    HEDDLE_TRY(inGroup(members, [&](GpuMember& member) -> Status {
      for (const auto& [transfer, data, isPacked] : member.sends) {
        HEDDLE_TRY(HEDDLE_NCCL(ncclSend, data, transfer->elements * width, nccl::kUint8,
                               transfer->peer, member.comms[all], member.stream.get()));
      }
      for (const auto& [transfer, data, isPacked] : member.receives) {
        HEDDLE_TRY(HEDDLE_NCCL(ncclRecv, data, transfer->elements * width, nccl::kUint8,
                               transfer->peer, member.comms[all], member.stream.get()));
      }
      return {};
    }));
    return forEach(members, [&](GpuMember& member) -> Status {
      for (const auto& [transfer, data, isPacked] : member.receives) {
        if (!isPacked) continue;
        HEDDLE_TRY(member.copier->copy(member.stream.get(), transfer->extents, width, member.to,
                                       {member.plan->toShape, transfer->toStart}, data,
                                       {transfer->extents}));
      }
      return {};
    });
  }

  World& world_;
  std::vector<Mesh> meshes_;
  std::vector<CollectiveSite> sites_;
  std::shared_ptr<void> library_;
  nccl::Functions api_;
  std::vector<std::unique_ptr<GpuMember>> members_;
  std::vector<std::vector<GpuMember*>> byMesh_;
  bool hasFailed_ = false;
};

}  // namespace

bool ncclCarries(const CollectiveSite& site) {
  if (site.fromMesh != site.toMesh) return false;
  if (site.reducedAxes.empty()) return true;
  const std::optional<int> type = ncclTypeOf(site.type);
  return type && (*type < nccl::kFloat16 || site.reduction == CollectiveReduction::kSum ||
                  site.reduction == CollectiveReduction::kProduct);
}

Result<std::unique_ptr<Transport>> openNcclTransport(World& world, std::span<const Mesh> placed,
                                                     std::span<const CollectiveSite> sites) {
  auto transport = std::make_unique<NcclTransport>(world, placed, sites);
  HEDDLE_TRY(transport->load());
  return transport;
}

}  // namespace heddle::runtime
