// Changes of layout. Within a mesh the compiler makes them. Between meshes the host moves boxes:
// each device gets just its part, from a holder in its own process if there is one.
#include <algorithm>
#include <map>
#include <set>

#include "api/tensor/internal/history.h"
#include "api/tensor/internal/operation.h"
#include "api/tensor/internal/pieces.h"
#include "api/tensor/internal/trace.h"

namespace heddle::tensor {
namespace internal {
namespace {

std::optional<Region> overlapOf(const Region& a, const Region& b) {
  Region both = a;
  for (size_t dim = 0; dim < both.start.size(); ++dim) {
    both.start[dim] = std::max(a.start[dim], b.start[dim]);
    both.extents[dim] =
        std::min(a.start[dim] + a.extents[dim], b.start[dim] + b.extents[dim]) - both.start[dim];
    if (both.extents[dim] <= 0) return std::nullopt;
  }
  return both;
}

Shape relativeTo(const Region& outer, Shape start) {
  for (size_t dim = 0; dim < start.size(); ++dim) start[dim] -= outer.start[dim];
  return start;
}

/// One run of a copy between meshes. Every process works out the same moves in the same order.
class Transfer {
 public:
  Transfer(const Spec& from, const Spec& to, const Storage& source)
      : from_(from),
        to_(to),
        source_(source),
        fromMesh_(stateOf(from.layout->mesh())),
        toMesh_(stateOf(to.layout->mesh())),
        engine_(*toMesh_.engine),
        self_(engine_.world()->rank()),
        toReplicas_(coreOf(*to.layout).replicaAxes()) {}

  Status run(Storage& result) {
    result.history = source_.history;
    if (fromMesh_.isPrivate && toMesh_.isShared) HEDDLE_TRY(admit(result));
    planMoves();
    HEDDLE_TRY(exchangeNotes());
    HEDDLE_TRY(exchangeBoxes());
    if (source_.fault) {
      result.fault = source_.fault;
      return {};
    }
    HEDDLE_TRY(senderFailure_);
    int64_t bytes = 0;
    const auto assemble = [&](size_t local, const Region& region, std::byte* block) -> Status {
      for (const Move& move : moves_[{self_, groupOf(toMesh_.core.localPositions()[local])}]) {
        HEDDLE_ASSIGN(const Array box,
                      move.fromRank == self_
                          ? heldPart(move)
                          : Array{to_.type.element, move.box.extents, move.received.data()});
        const Array whole = {box.type, to_.block, block};
        const void* corner = viewOf(whole, relativeTo(region, move.box.start), box.shape).data;
        copyElements(box, static_cast<std::byte*>(const_cast<void*>(corner)), to_.block);
        bytes += box.size() * static_cast<int64_t>(elementBytes(box.type));
      }
      return {};
    };
    HEDDLE_ASSIGN(result.blocks, makeBlocks(to_, /*replicasAgree=*/true, assemble));
    engine_.countTransfer(bytes);
    return {};
  }

 private:
  struct Move {
    int32_t fromRank;
    int32_t holder;  ///< A position in the source's mesh.
    Region box;
    std::vector<std::byte> received;
  };

  int32_t groupOf(int32_t position) const { return toMesh_.core.peerOf(position, toReplicas_, 0); }

  /// What each process has on its own device is to the others as data from its host is.
  Status admit(Storage& result) {
    if (!source_.fault) {
      HEDDLE_ASSIGN(const Array whole,
                    heldPart({self_, 0, {Shape(from_.block.size()), from_.type.shape}}));
      result.history = historyOf(whole);
    }
    if (from_.isSmall() || !hasReplicas(*to_.layout)) return {};
    const Status agreed = engine_.world()->agreeOn(
        toMesh_.core, result.history, source_.fault ? source_.fault->status : Status());
    return source_.fault ? Status() : differentReplicas(agreed);
  }

  void planMoves() {
    for (int32_t position = 0; position < toMesh_.core.size(); ++position) {
      if (!toMesh_.isPrivate) {
        planMovesTo(engine_.world()->rankOf(toMesh_.core.ids()[position]), position);
        continue;
      }
      for (int32_t rank = 0; rank < engine_.world()->rankCount(); ++rank)
        planMovesTo(rank, position);
    }
  }

  void planMovesTo(int32_t rank, int32_t position) {
    const auto [entry, isNew] = moves_.try_emplace({rank, groupOf(position)});
    if (!isNew) return;
    const heddle::Mesh& mesh = fromMesh_.core;
    const heddle::Layout& layout = coreOf(*from_.layout);
    const heddle::Layout::Axes replicas = layout.replicaAxes();
    const int32_t count = mesh.groupSize(replicas);
    const auto rankOf = [&](int32_t holder) {
      return fromMesh_.isPrivate ? rank : engine_.world()->rankOf(mesh.ids()[holder]);
    };
    const Region wanted = coreOf(*to_.layout).shard(to_.type.shape, position);
    for (int32_t first = 0; first < mesh.size(); ++first) {
      if (mesh.memberOf(first, replicas) != 0) continue;
      std::optional<Region> box = overlapOf(wanted, layout.shard(from_.type.shape, first));
      if (!box) continue;
      int32_t holder = mesh.peerOf(first, replicas, position % count);
      for (int32_t member = 0; member < count && rankOf(holder) != rank; ++member) {
        const int32_t replica = mesh.peerOf(first, replicas, member);
        if (rankOf(replica) == rank) holder = replica;
      }
      entry->second.push_back({rankOf(holder), holder, *std::move(box)});
      if (rankOf(holder) == rank) continue;
      if (rank == self_) senders_.insert(rankOf(holder));
      if (rankOf(holder) == self_) receivers_.insert(rank);
    }
  }

  /// A sender says which tensor it is about to send, or why it has none.
  Status exchangeNotes() {
    if (senders_.empty() && receivers_.empty()) return {};
    constexpr size_t kNoteBytes = 1024;
    std::string expected =
        fmt::format("{}{:x} {} {} {}", '\0', source_.history, flat::toString(from_.type),
                    from_.layout->str(), to_.layout->str());
    expected.resize(kNoteBytes);
    std::string own = expected;
    if (source_.fault) {
      own = static_cast<char>(source_.fault->status.code()) +
            std::string(source_.fault->status.message());
    }
    own.resize(kNoteBytes);
    std::map<int32_t, std::string> notes;
    std::vector<runtime::World::Outgoing> sends;
    std::vector<runtime::World::Incoming> receives;
    for (const int32_t rank : receivers_) sends.push_back({rank, bytesOf(own)});
    for (const int32_t rank : senders_) {
      notes[rank].resize(kNoteBytes);
      receives.push_back({rank, std::as_writable_bytes(std::span(notes[rank]))});
    }
    HEDDLE_TRY(exchange(sends, receives));
    for (const auto& [rank, note] : notes) {
      if (note[0] == 0) {
        // Its boxes are taken all the same, so that the two stay in step.
        if (note != expected && senderFailure_.ok()) {
          senderFailure_ = invalidArgument(
              "rank {} copies another tensor than rank {}: every rank must make the same calls in "
              "the same order, and with the same data from the host",
              rank, self_);
        }
        continue;
      }
      senders_.erase(rank);
      if (senderFailure_.ok())
        senderFailure_ = {static_cast<StatusCode>(note[0]), note.substr(1, note.find('\0') - 1)};
    }
    if (source_.fault) receivers_.clear();
    return {};
  }

  Status exchangeBoxes() {
    std::vector<std::vector<std::byte>> outgoing;
    std::vector<runtime::World::Outgoing> sends;
    std::vector<runtime::World::Incoming> receives;
    for (auto& [target, moves] : moves_) {
      for (Move& move : moves) {
        const size_t bytes = *byteSize(from_.type.element, move.box.extents);
        if (target.first == self_ && senders_.contains(move.fromRank)) {
          move.received.resize(bytes);
          receives.push_back({move.fromRank, move.received});
        } else if (move.fromRank == self_ && receivers_.contains(target.first)) {
          HEDDLE_ASSIGN(const Array part, heldPart(move));
          copyElements(part, outgoing.emplace_back(bytes).data(), part.shape);
          sends.push_back({target.first, outgoing.back()});
        }
      }
    }
    return sends.empty() && receives.empty() ? Status() : exchange(sends, receives);
  }

  /// A pipeline's stage waits for its next micro-batch while it computes one, on the same cores.
  Status exchange(std::span<const runtime::World::Outgoing> sends,
                  std::span<const runtime::World::Incoming> receives) {
    return engine_.world()->exchange(sends, receives,
                                     [&] { engine_.scheduler().yieldToOtherTasks(); });
  }

  Result<Array> heldPart(const Move& move) {
    runtime::Buffer& block = hostBlocks_[move.holder];
    if (!block) {
      const size_t local = *fromMesh_.core.localIndexOf(move.holder);
      HEDDLE_ASSIGN(block,
                    fromMesh_.memories[local]->onHost(source_.blocks[local], from_.blockBytes));
    }
    const Region held = coreOf(*from_.layout).shard(from_.type.shape, move.holder);
    return viewOf(blockView(from_, block, held.extents), relativeTo(held, move.box.start),
                  move.box.extents);
  }

  const Spec& from_;
  const Spec& to_;
  const Storage& source_;
  const MeshState& fromMesh_;
  const MeshState& toMesh_;
  Engine& engine_;
  const int32_t self_;
  const heddle::Layout::Axes toReplicas_;
  /// By the receiving process, and the first position among the replicas that they are for.
  std::map<std::pair<int32_t, int32_t>, std::vector<Move>> moves_;
  std::set<int32_t> senders_;
  std::set<int32_t> receivers_;
  Status senderFailure_;
  std::map<int32_t, runtime::Buffer> hostBlocks_;
};

Tensor transferred(const Tensor& x, const Layout& layout) {
  const Trace::Pause untraced;
  HEDDLE_ASSIGN(const SpecPointer from, specOf(specOf(x).type, withoutSum(*x.layout())));
  HEDDLE_ASSIGN(const SpecPointer to, specOf(from->type, withoutSum(layout)));
  HEDDLE_ASSIGN(auto source, storageAs(x, *from));
  const auto result = std::make_shared<Storage>();
  Engine& engine = engineOf(layout.mesh());
  const MeshState& there = stateOf(*x.mesh());
  const bool staysInProcess = engine.processCount() == 1 || (there.isPrivate && from->isSmall());
  HEDDLE_TRY(engine.scheduler().submit(
      {.inputs = {std::move(source)},
       .outputs = {result},
       .work =
           [from, to](const Task& task) {
             return Transfer(*from, *to, *task.inputs[0]).run(*task.outputs[0]);
           },
       .isBrief = from->size <= Tensor::kMaxLooseElements && staysInProcess,
       .seesFaults = true,
       // It writes fresh memory, so the other mesh goes on with its work.
       .streams = there.streams() | (staysInProcess ? 0 : kSerialStream),
       .category = "reshard",
       .name = "copy_to_mesh"}));
  return relayout(placed(to, result), layout);
}

}  // namespace

Layout similarLayout(const std::optional<Layout>& layout, const Mesh& mesh, size_t rank) {
  std::vector<Layout::Axes> dims = layout ? layout->dims() : std::vector<Layout::Axes>(rank);
  for (Layout::Axes& axes : dims) {
    std::erase_if(axes,
                  [&](const std::string& axis) { return !stateOf(mesh).core.findAxis(axis); });
  }
  return *Layout::create(mesh, dims);
}

}  // namespace internal

Tensor relayout(const Tensor& x, const Layout& layout) {
  using internal::Trace;
  HEDDLE_TRY(x.status());
  const Result<internal::SpecPointer> spec = internal::specOf(internal::specOf(x).type, layout);
  if (!spec.ok()) return spec.status().within("relayout");
  Trace* trace = Trace::staging();
  if (trace == nullptr) {
    if (x.isSymbolic()) return x.wait();
    if (x.layout() == layout) return internal::shownToPolicy(x);
    if (!x.mesh() && !internal::isNumber(x)) return distribute(*toHost(x), layout);
  }
  if (!x.mesh() || *x.mesh() == layout.mesh()) {
    return internal::apply({.name = "relayout", .operands = {x}, .layout = layout},
                           [](flat::Builder&, const flat::Values& in) { return in[0]; });
  }
  if (&internal::engineOf(*x.mesh()) != &internal::engineOf(layout.mesh())) {
    return invalidArgument("relayout: the two meshes belong to different contexts");
  }
  Tensor copy;
  if (trace == nullptr) {
    copy = internal::transferred(x, layout);
    trace = Trace::tapeOf({x});
    if (trace == nullptr || !copy.ok()) return copy;
  }
  HEDDLE_ASSIGN(const Tensors crossed,
                trace->breakGraph({.mesh = *x.mesh(), .destination = layout}, {x}, {*spec}));
  if (!copy.ok()) return crossed[0];
  HEDDLE_ASSIGN(const flat::Value value, trace->valueOf(crossed[0]));
  return trace->linked(copy, value);
}

Tensor copyToMesh(const Tensor& x, const Mesh& mesh) {
  if (x.mesh() == mesh) return x;
  return relayout(x, internal::similarLayout(x.layout(), mesh, x.rank()));
}

}  // namespace heddle::tensor
