// Partitions, mbarriers and TMA, as PTX.

#include "compiler/dialects/tile/async.h"

#include "compiler/gpu/layout/passes.h"
#include "compiler/gpu/lower/emitter.h"
#include "compiler/gpu/specialize/tma.h"

namespace heddle::gpu {

using namespace mlir;
using namespace tile;

namespace {

constexpr int kGroupOfWarps = WarpSpecializeOp::kGroupWarps;
constexpr int kMbarrierBytes = 8;
/// The named barriers from here on pass turns.
constexpr int kFirstTurnBarrier = 8;

void issue(Emitter& emitter, StringRef text, ValueRange operands = {}, Value guard = {}) {
  emitter.ptx(text, {}, operands, guard);
}

/// Orders what each lane has done before what one of them does next.
void syncLanes(Emitter& emitter) { issue(emitter, "bar.warp.sync 0xffffffff;"); }

bool requireTma(Emitter& emitter) {
  if (emitter.target().hasTma()) return true;
  emitter.fail() << "needs sm_90a or sm_100a, not " << emitter.target().name();
  return false;
}

// Partitions.

int groupsOf(Emitter& emitter) { return std::max(emitter.group().warps / kGroupOfWarps, 1); }

void takeTurn(Emitter& emitter, TakeTurnOp) {
  issue(emitter, fmt::format("bar.sync $0, {};", 2 * kGroupOfWarps * kWarpLanes),
        (emitter.warpId() / kGroupOfWarps + kFirstTurnBarrier).value());
}

void passTurn(Emitter& emitter, PassTurnOp) {
  const Scalar next = (emitter.warpId() / kGroupOfWarps + 1) & (groupsOf(emitter) - 1);
  issue(emitter, fmt::format("bar.arrive $0, {};", 2 * kGroupOfWarps * kWarpLanes),
        (next + kFirstTurnBarrier).value());
}

class PartitionEmitter {
 public:
  PartitionEmitter(Emitter& emitter, WarpSpecializeOp op)
      : emitter_(emitter), op_(op), warp_(emitter.warpId()) {
    for (const int warps : op.getWarps()) starts_.push_back(starts_.back() + warps);
    if (!op.getRegisters()) return;
    int pool = 0;
    for (const auto [i, registers] : llvm::enumerate(*op.getRegisters())) {
      if (starts_[i] % kGroupOfWarps == 0)
        pool += registers * std::max(op.getWarps()[i], kGroupOfWarps);
    }
    atEntry_ = static_cast<int>(llvm::alignTo(llvm::divideCeil(pool, op.getTotalWarps()), 8));
    emitter.limitRegisters(atEntry_);
  }

  /// One branch for each run of whole groups, whose warps must all reach the same `setmaxnreg`.
  void emitGroups(size_t first) {
    size_t end = first + 1;
    while (end < op_.getNumRegions() && starts_[end] % kGroupOfWarps != 0) ++end;
    const auto body = [&] {
      const int registers = op_.getRegisters() ? (*op_.getRegisters())[first] : atEntry_;
      if (registers != atEntry_) {
        issue(emitter_, fmt::format("setmaxnreg.{}.sync.aligned.u32 {};",
                                    registers > atEntry_ ? "inc" : "dec", registers));
      }
      emitPartitions(first, end);
    };
    if (end == op_.getNumRegions()) return body();
    emitter_.when(warp_ < starts_[end], body, [&] { emitGroups(end); });
  }

 private:
  void emitPartitions(size_t first, size_t end) {
    if (first == end) return;
    const WarpGroup group{starts_[first], op_.getWarps()[first], static_cast<int>(first) + 1};
    const auto body = [&] { emitter_.inGroup(group, [&] { emitBody(op_->getRegion(first)); }); };
    if (starts_[first + 1] % kGroupOfWarps == 0) return body();
    emitter_.when(warp_ < starts_[first + 1], body, [&] { emitPartitions(first + 1, end); });
  }

  void emitBody(Region& region) {
    const bool takesTurns =
        region.walk([](TakeTurnOp) { return WalkResult::interrupt(); }).wasInterrupted();
    // The last group hands out the first turn, and the first group takes back the last.
    if (takesTurns) {
      emitter_.when(emitter_.warpId() >= emitter_.group().warps - kGroupOfWarps,
                    [&] { passTurn(emitter_, {}); });
    }
    emitter_.emitBlock(region.front());
    if (takesTurns)
      emitter_.when(emitter_.warpId() < kGroupOfWarps, [&] { takeTurn(emitter_, {}); });
  }

  Emitter& emitter_;
  WarpSpecializeOp op_;
  Scalar warp_;
  SmallVector<int> starts_ = {0};
  int atEntry_ = 0;
};

void emitWarpSpecialize(Emitter& emitter, WarpSpecializeOp op) {
  if (!requireTma(emitter)) return;
  emitter.launch().threads = op.getTotalWarps() * kWarpLanes;
  PartitionEmitter(emitter, op).emitGroups(0);
}

// Barriers.

template <typename Op>
Scalar mbarrierOf(Emitter& emitter, Op op) {
  return emitter.scalar(op.getBarriers()) + emitter.scalar(op.getIndex()) * kMbarrierBytes;
}

Scalar wholeCluster(Emitter& emitter) {
  return emitter.constant(emitter.getI16IntegerAttr((1 << clusterOf(emitter.kernel())) - 1));
}

void emitMbarriers(Emitter& emitter, MbarriersOp op) {
  if (!requireTma(emitter)) return;
  const Scalar address = emitter.addressOf(op);
  emitter.define(op, address.value());
  const Scalar isFirst = emitter.electedThread();
  for (int64_t i = 0; i < op.getType().getCount(); ++i) {
    issue(emitter, fmt::format("mbarrier.init.shared::cta.b64 [$0], {};", op.getArrivals()),
          (address + i * kMbarrierBytes).value(), isFirst);
  }

  // One wait of the block, or the cluster, serves all the barriers that are made before any is
  // used.
  for (Operation* next = op->getNextNode(); next != nullptr; next = next->getNextNode()) {
    if (isa<MbarriersOp>(next)) return;
    if (!isa<AllocOp>(next) && !isMemoryEffectFree(next)) break;
  }
  const auto all = op->getBlock()->getOps<MbarriersOp>();
  issue(emitter, "fence.mbarrier_init.release.cluster;");
  issue(emitter, "fence.proxy.async.shared::cta;");
  if (llvm::none_of(all, [](MbarriersOp barriers) { return barriers.getCluster(); }))
    return issue(emitter, "bar.sync 0;");
  issue(emitter, "barrier.cluster.arrive.relaxed.aligned;");
  issue(emitter, "barrier.cluster.wait.aligned;");
}

void emitWait(Emitter& emitter, WaitOp op) {
  issue(emitter,
        "{\n.reg .pred done;\nagain:\nmbarrier.try_wait.parity.shared::cta.b64 done, [$0], $1;\n"
        "@!done bra again;\n}",
        {mbarrierOf(emitter, op), emitter.scalar(op.getParity())});
  if (op->getBlock()->walk([](Tcgen05MmaOp) { return WalkResult::interrupt(); }).wasInterrupted())
    issue(emitter, "tcgen05.fence::after_thread_sync;");
}

void emitArrive(Emitter& emitter, ArriveOp op) {
  const Scalar isWanted = op.getCondition() ? emitter.scalar(op.getCondition()) : emitter.i1(true);
  const Scalar address = mbarrierOf(emitter, op);
  syncLanes(emitter);
  if (!op.getCluster()) {
    return issue(emitter, "mbarrier.arrive.shared::cta.b64 _, [$0];", address.value(),
                 emitter.electedLane() & isWanted);
  }
  // Lane i signals block i.
  const int blocks = clusterOf(op);
  const Scalar lane = emitter.laneId();
  const Values remote = emitter.ptx(
      "mapa.shared::cluster.u32 $0, $1, $2;", emitter.getI32Type(),
      {select(isWanted, address, emitter.scalar(op.getBarriers())), lane & (blocks - 1)});
  issue(emitter, "mbarrier.arrive.shared::cluster.b64 _, [$0];", remote,
        (lane < blocks) & isWanted);
}

void emitExpect(Emitter& emitter, ExpectOp op) {
  const Scalar address = mbarrierOf(emitter, op);
  const Scalar isFirstWarp = emitter.warpId() == 0;
  const Scalar lane = emitter.electedLane();
  issue(emitter,
        fmt::format("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], {};", op.getBytes()),
        address.value(), emitter.group().warps == 1 ? lane : lane & isFirstWarp);
  // The other warps arrive too, so that none can fall a whole phase behind.
  if (emitter.group().warps > 1)
    issue(emitter, "mbarrier.arrive.shared::cta.b64 _, [$0];", address.value(),
          lane & ~isFirstWarp);
}

void emitExpectCopies(Emitter& emitter, ExpectCopiesOp op) {
  issue(emitter, "cp.async.mbarrier.arrive.shared::cta.b64 [$0];", mbarrierOf(emitter, op).value());
}

void emitCommit(Emitter& emitter, CommitOp op) {
  if (!emitter.target().hasTensorMemory()) {
    emitter.fail() << "needs sm_100a, not " << emitter.target().name();
    return;
  }
  Values operands = {mbarrierOf(emitter, op)};
  if (op.getCluster()) operands.push_back(wholeCluster(emitter));
  issue(emitter,
        fmt::format("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster{};",
                    op.getCluster() ? ".multicast::cluster.b64 [$0], $1" : ".b64 [$0]"),
        operands, emitter.electedThread());
}

void emitProxyFence(Emitter& emitter, ProxyFenceOp) {
  if (requireTma(emitter)) issue(emitter, "fence.proxy.async.shared::cta;");
}

// Tensor maps. TMA only moves the elements, so their width is all that it needs to know.

void emitTensorMap(Emitter& emitter, TensorMapOp op) {
  if (!requireTma(emitter)) return;
  std::optional<TensorMapRecord> record = hostArrayOf(op.getBase(), op.getSizes(), op.getStrides());
  if (!record) {
    emitter.fail() << "has operands that do not follow from the kernel's arguments";
    return;
  }
  constexpr std::array kTypes = {ElementType::kUInt8, ElementType::kUInt16, ElementType::kInt32,
                                 ElementType::kInt64};
  record->type = kTypes[llvm::Log2_64(elementBytes(op.getType()))];
  record->box.assign(op.getType().getShape().rbegin(), op.getType().getShape().rend());
  record->swizzleBytes = op.getSwizzle();
  emitter.define(op, emitter.addTensorMap(*std::move(record)).value());
}

void emitBuildTensorMap(Emitter& emitter, BuildTensorMapOp op) {
  if (!requireTma(emitter)) return;
  const auto scratch = op->getAttrOfType<IntegerAttr>(kScratchBytes);
  if (!scratch || scratch.getInt() < kTensorMapBytes) {
    emitter.fail() << "needs " << kTensorMapBytes << " " << kScratchBytes;
    return;
  }
  const Scalar map = emitter.addGlobalScratch(op.getSlots() * kTensorMapBytes) +
                     (emitter.scalar(op.getSlot()) * kTensorMapBytes).to(emitter.getI64Type());
  emitter.define(op, map.value());
  const ArrayRef<int64_t> box = op.getType().getShape();
  const int64_t bytes = elementBytes(op.getType());

  // The warp that starts the copies drafts the map in shared memory, then publishes it.
  emitter.when((emitter.warpId() == 0) & emitter.scalar(op.getIsNew()), [&] {
    const Scalar draft = emitter.addressOf(op);
    issue(emitter, "st.shared.b32 [$0], 0;", (draft + emitter.laneId() * 4).value());
    syncLanes(emitter);
    const Scalar isFirst = emitter.electedLane();
    const auto set = [&](StringRef field, const std::string& text, Value value = {}) {
      Values operands = {draft};
      if (value) operands.push_back(value);
      issue(emitter,
            fmt::format("tensormap.replace.tile.{}.shared::cta.b1024.b{} [$0], {};", field.str(),
                        value && value.getType().isInteger(64) ? 64 : 32, text),
            operands, isFirst);
    };
    set("global_address", "$1", emitter.scalar(op.getBase()));
    set("rank", std::to_string(box.size() - 1));
    for (size_t inner = 0; inner < box.size(); ++inner) {
      const size_t outer = box.size() - 1 - inner;
      set("box_dim", fmt::format("{}, {}", inner, box[outer]));
      set("global_dim", fmt::format("{}, $1", inner),
          emitter.scalar(op.getSizes()[outer]).to(emitter.getI32Type()));
      set("element_stride", fmt::format("{}, 1", inner));
      if (inner == 0) continue;
      set("global_stride", fmt::format("{}, $1", inner - 1),
          emitter.scalar(op.getStrides()[outer]) * bytes);
    }
    set("elemtype", std::to_string(bytes / 2));  // u8, u16, u32 and u64 are 0, 1, 2 and 4.
    set("interleave_layout", "0");
    set("swizzle_mode",
        std::to_string(op.getSwizzle() == 0 ? 0 : llvm::Log2_64(op.getSwizzle()) - 4));
    set("fill_mode", "0");
    syncLanes(emitter);
    issue(emitter,
          "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned "
          "[$0], [$1], 128;",
          {map, draft});
    // ptxas leaves out a fence after the acquire. As in Triton, a wait for copies stands in for it.
    issue(emitter,
          "fence.proxy.tensormap::generic.acquire.gpu [$0], 128;\n\t"
          "cp.async.bulk.commit_group;\n\tcp.async.bulk.wait_group.read 0;",
          map.value());
  });
}

// Copies.

/// Calls `copy` with the address and the first column of each slab of a buffer.
void forEachSlab(Emitter& emitter, TypedValue<BufferType> buffer,
                 function_ref<void(Scalar, int64_t)> copy) {
  const BufferType type = buffer.getType();
  const int64_t columns = type.getShape().back();
  const int64_t width = tmaBoxOf(type, type.getShape().size()).back();
  for (int64_t column = 0; column < columns; column += width)
    copy(emitter.scalar(buffer) + tileBytesOf(type) / columns * column, column);
}

/// In the hardware's order.
SmallVector<Scalar> innermostFirst(Emitter& emitter, ValueRange coordinates) {
  return llvm::map_to_vector(llvm::reverse(coordinates),
                             [&](Value at) { return emitter.scalar(at); });
}

void appendCoordinates(Values& operands, ArrayRef<Scalar> coordinates, int64_t column) {
  operands.push_back(coordinates.front() + column);
  operands.append(coordinates.begin() + 1, coordinates.end());
}

void emitTmaLoad(Emitter& emitter, TmaLoadOp op) {
  SmallVector<Scalar> coordinates = innermostFirst(emitter, op.getCoordinates());
  const size_t rank = coordinates.size();
  Scalar share = emitter.i32(0);
  if (op.getMulticast()) {
    const ArrayRef<int64_t> box = op.getMap().getType().getShape();
    const size_t shared = std::min(sharedDimensionOf(op.getBuffer().getType(), rank), rank - 1);
    const Scalar block =
        emitter.wrap(emitter.intrinsic("read.ptx.sreg.cluster.ctarank", emitter.getI32Type()));
    coordinates[rank - 1 - shared] = coordinates[rank - 1 - shared] + block * box[shared];
    share = block * (elementBytes(op.getMap().getType()) << indexBits(box));
  }
  const std::string text = fmt::format(
      "cp.async.bulk.tensor.{}d.shared::cluster.global.mbarrier::complete_tx::bytes{} "
      "[$0], [$1, {{{}}}], [$2]{};",
      rank, op.getMulticast() ? ".multicast::cluster" : "", placeholders(3, rank),
      op.getMulticast() ? fmt::format(", ${}", 3 + rank) : "");
  const Scalar barrier = mbarrierOf(emitter, op);
  const Scalar isFirst = emitter.electedThread();
  forEachSlab(emitter, op.getBuffer(), [&](Scalar slab, int64_t column) {
    Values operands = {slab + share, emitter.scalar(op.getMap()), barrier};
    appendCoordinates(operands, coordinates, column);
    if (op.getMulticast()) operands.push_back(wholeCluster(emitter));
    issue(emitter, text, operands, isFirst);
  });
}

/// The lanes of one warp share out the rows. sm_100a copies four at once, and sm_90a one.
void emitTmaGather(Emitter& emitter, TmaGatherOp op) {
  const int64_t together = emitter.target().hasTensorMemory() ? 4 : 1;
  const int64_t copies = op.getBuffer().getType().getShape().front() / together;
  const int64_t copyBytes =
      together * op.getMap().getType().getShape().back() * elementBytes(op.getMap().getType());
  if (copyBytes % 128 != 0 || copies == 0) {
    emitter.fail() << "cannot copy " << together << " rows at once to a multiple of 128 bytes";
    return;
  }
  const std::string text = fmt::format(
      "cp.async.bulk.tensor.2d.shared::cluster.global{}.mbarrier::complete_tx::bytes "
      "[$0], [$1, {{{}}}], [$2];",
      together == 1 ? "" : ".tile::gather4", placeholders(3, 1 + together));
  const Scalar barrier = mbarrierOf(emitter, op);
  syncLanes(emitter);
  emitter.when(emitter.threadId() < std::min<int64_t>(copies, kWarpLanes), [&] {
    for (int64_t first = 0; first < copies; first += kWarpLanes) {
      const Scalar copy = emitter.threadId() + first;
      const Values rows = emitter.ptx(
          together == 1 ? "ld.shared.b32 $0, [$1];" : "ld.shared.v4.b32 {$0, $1, $2, $3}, [$4];",
          SmallVector<Type>(together, emitter.getI32Type()),
          (emitter.scalar(op.getRows()) + copy * (4 * together)).value());
      forEachSlab(emitter, op.getBuffer(), [&](Scalar slab, int64_t column) {
        Values operands = {slab + copy * copyBytes, emitter.scalar(op.getMap()), barrier,
                           emitter.scalar(op.getColumn()) + column};
        operands.append(rows);
        issue(emitter, text, operands);
      });
    }
  });
  syncLanes(emitter);
}

void emitTmaStore(Emitter& emitter, TmaStoreOp op) {
  const SmallVector<Scalar> coordinates = innermostFirst(emitter, op.getCoordinates());
  const std::string text =
      fmt::format("cp.async.bulk.tensor.{}d.global.shared::cta.bulk_group [$0, {{{}}}], [$1];",
                  coordinates.size(), placeholders(2, coordinates.size()));
  const Scalar isFirst = emitter.electedThread();
  forEachSlab(emitter, op.getBuffer(), [&](Scalar slab, int64_t column) {
    Values operands = {emitter.scalar(op.getMap()), slab};
    appendCoordinates(operands, coordinates, column);
    issue(emitter, text, operands, isFirst);
  });
  issue(emitter, "cp.async.bulk.commit_group;", {}, isFirst);
}

void emitTmaStoreWait(Emitter& emitter, TmaStoreWaitOp op) {
  if (!requireTma(emitter)) return;
  issue(emitter, fmt::format("cp.async.bulk.wait_group{} {};", op.getComplete() ? "" : ".read",
                             op.getPending()));
}

}  // namespace

void addAsyncRules(Rules& rules) {
  rules.add(emitWarpSpecialize);
  rules.add(takeTurn);
  rules.add(passTurn);
  rules.add(emitMbarriers);
  rules.add(emitWait);
  rules.add(emitArrive);
  rules.add(emitExpect);
  rules.add(emitExpectCopies);
  rules.add(emitCommit);
  rules.add(emitProxyFence);
  rules.add(emitTensorMap);
  rules.add(emitBuildTensorMap);
  rules.add(emitTmaLoad);
  rules.add(emitTmaGather);
  rules.add(emitTmaStore);
  rules.add(emitTmaStoreWait);
}

}  // namespace heddle::gpu
