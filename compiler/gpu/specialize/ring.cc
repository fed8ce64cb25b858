#include "compiler/gpu/specialize/ring.h"

#include <map>

#include "compiler/gpu/specialize/tma.h"

namespace heddle::gpu {

using namespace mlir;
using namespace tile;
using graph::Scalar;

Ring::Ring(func::FuncOp kernel, Plan plan, Variables& variables)
    : plan_(std::move(plan)), variables_(&variables) {
  PartitionBuilder builder = PartitionBuilder::atStartOf(kernel);
  for (const BufferType tile : plan_.tiles)
    buffers_.push_back(
        AllocOp::create(builder, tile.withSlots(plan_.slots), /*synchronized=*/true));
  ready_ = builder.mbarriers(plan_.slots, plan_.readyArrivals, plan_.isAcrossCluster);
  empty_ = builder.mbarriers(plan_.slots, plan_.emptyArrivals, plan_.isAcrossCluster);
  const Value zero = builder.i32(0);
  index_ = variables.declare(zero);
  phase_ = variables.declare(zero);

  builder.setInsertionPoint(kernel.front().getTerminator());
  if (plan_.slots > 1) {
    const Value slots = builder.i32(plan_.slots);
    builder.setInsertionPointToStart(
        scf::ForOp::create(builder, zero, slots, builder.i32(1)).getBody());
  }
  const Cursor last = cursor(builder);
  acquire(builder, last);
  advance(builder, last);
}

Ring::Cursor Ring::cursor(PartitionBuilder& builder) const {
  return {variables_->get(builder, index_), variables_->get(builder, phase_)};
}

void Ring::advance(PartitionBuilder& builder, const Cursor& cursor) const {
  const Scalar phase = builder.wrap(cursor.phase);
  if (plan_.slots == 1) return variables_->set(builder, phase_, phase ^ 1);
  const Scalar next = builder.wrap(cursor.index) + 1;
  const Scalar wraps = next == plan_.slots;
  variables_->set(builder, index_, select(wraps, builder.i32(0), next));
  variables_->set(builder, phase_, select(wraps, phase ^ 1, phase));
}

Value Ring::slot(PartitionBuilder& builder, size_t tile, const Cursor& cursor) const {
  return SlotOp::create(builder, plan_.tiles[tile], buffers_[tile], cursor.index);
}

void Ring::acquire(PartitionBuilder& builder, const Cursor& cursor) const {
  builder.in<WaitOp>(plan_.producer, empty_, cursor.index,
                     (builder.wrap(cursor.phase) ^ 1).value());
}

void Ring::await(PartitionBuilder& builder, Partition consumer, const Cursor& cursor) const {
  builder.in<WaitOp>(consumer, ready_, cursor.index, cursor.phase);
}

ArriveOp Ring::release(PartitionBuilder& builder, Partition consumer, const Cursor& cursor) const {
  return builder.in<ArriveOp>(consumer, empty_, cursor.index, Value(), plan_.isAcrossCluster);
}

Value bufferBehind(Value operand) {
  auto read = operand.getDefiningOp<ReadOp>();
  return read && partitionOf(read) == Partition::kMma ? read.getBuffer() : Value();
}

namespace {

/// The ops of one block between which a partition needs a slot.
struct LiveRange {
  void include(Operation* op) {
    if (first == nullptr || op->isBeforeInBlock(first)) first = op;
    if (last == nullptr || last->isBeforeInBlock(op)) last = op;
  }

  Operation* first = nullptr;
  Operation* last = nullptr;
  bool isInPlace = false;
};
using Consumers = std::map<Partition, LiveRange>;

Block& blockOf(const Transfer& transfer) { return *Value(transfer.value).getParentBlock(); }

/// Where the user reads the tile: before its first use.
Operation* readerOf(const Transfer& transfer) {
  LiveRange uses;
  for (OpOperand* use : transfer.inRegisters)
    uses.include(blockOf(transfer).findAncestorOpInBlock(*use->getOwner()));
  return uses.first;
}

/// Transfers that fill one slot together.
struct Batch {
  void add(const Transfer& transfer, const GpuTarget& target) {
    transfers.push_back(&transfer);
    if (Operation* source = transfer.value.getDefiningOp()) sources.include(source);
    for (const auto& [use, path] : transfer.inPlace) {
      LiveRange& range = consumers[runnerOf(Partition::kMma, target)];
      range.include(block().findAncestorOpInBlock(*use->getOwner()));
      range.isInPlace = true;
    }
    if (Operation* reader = readerOf(transfer)) consumers[Partition::kUser].include(reader);
  }

  Block& block() const { return blockOf(*transfers.front()); }

  bool isFetched() const {
    return llvm::any_of(transfers, [](const Transfer* transfer) { return transfer->fetch; });
  }

  bool startsLike(const Batch& other) const {
    return &block() == &other.block() &&
           llvm::equal(consumers, other.consumers, [](const auto& a, const auto& b) {
             return a.first == b.first && a.second.first == b.second.first;
           });
  }

  /// Whether `other` may happen while this one holds its slot, or should have slots of its own.
  bool covers(const Batch& other) const {
    if (&block() == &other.block()) return true;
    Operation* op = block().findAncestorOpInBlock(*other.block().getParentOp());
    return op != nullptr && (sources.last == nullptr || sources.last->isBeforeInBlock(op)) &&
           llvm::any_of(consumers, [&](const auto& consumer) {
             return !consumer.second.last->isBeforeInBlock(op);
           });
  }

  SmallVector<const Transfer*> transfers;
  LiveRange sources;
  Consumers consumers;
  size_t ring = 0;
};

int sharesOf(const Transfer& transfer) {
  return transfer.isCopied ? gpu::sharesOf(transfer.value.getDefiningOp()) : 1;
}

class RingBuilder {
 public:
  RingBuilder(func::FuncOp kernel, Partition producer, const GpuTarget& target)
      : kernel_(kernel), producer_(producer), target_(target) {}

  void run(ArrayRef<Transfer> transfers) {
    for (const Transfer& transfer : transfers) addToBatch(transfer);
    for (Batch& batch : batches_) chooseRing(batch);
    for (const Ring::Plan& plan : plans_) rings_.emplace_back(kernel_, plan, variables_);
    for (const Batch& batch : batches_) consume(batch, produce(batch));
    variables_.promote(kernel_.front());
    removeDeadCode(kernel_);
  }

 private:
  void addToBatch(const Transfer& transfer) {
    Batch alone;
    alone.add(transfer, target_);
    if (alone.consumers.empty()) return;
    auto* alike =
        llvm::find_if(batches_, [&](const Batch& batch) { return batch.startsLike(alone); });
    (alike == batches_.end() ? batches_.emplace_back() : *alike).add(transfer, target_);
  }

  Ring::Plan planOf(const Batch& batch) const {
    Ring::Plan plan{.producer = producer_};
    std::array<bool, 2> signals = {false, false};  // For writes, and for copies.
    for (const Transfer* transfer : batch.transfers) {
      plan.tiles.push_back(transfer->storage);
      plan.slots = std::max<int64_t>(plan.slots, transfer->stages);
      plan.isAcrossCluster |= sharesOf(*transfer) > 1;
      signals[transfer->isCopied ? 1 : 0] = true;
    }
    plan.readyArrivals = llvm::count(signals, true) * warpsOf(kernel_, producer_);
    for (const auto& [consumer, range] : batch.consumers)
      plan.emptyArrivals += warpsOf(kernel_, consumer);
    if (plan.isAcrossCluster) plan.emptyArrivals *= clusterOf(kernel_);
    return plan;
  }

  void chooseRing(Batch& batch) {
    const Ring::Plan plan = planOf(batch);
    const auto key = [](const Ring::Plan& ring) {
      return std::tie(ring.tiles, ring.readyArrivals, ring.emptyArrivals, ring.isAcrossCluster);
    };
    // A consumer that missed a phase could not tell it from the next but one.
    const auto clashes = [&](const Batch& other) {
      return other.ring == batch.ring && (other.covers(batch) || batch.covers(other) ||
                                          !llvm::equal(llvm::make_first_range(other.consumers),
                                                       llvm::make_first_range(batch.consumers)));
    };
    for (batch.ring = 0; batch.ring < plans_.size(); ++batch.ring) {
      Ring::Plan& shared = plans_[batch.ring];
      if (key(shared) != key(plan) || std::any_of(batches_.begin(), &batch, clashes)) continue;
      shared.slots = std::max(shared.slots, plan.slots);
      return;
    }
    plans_.push_back(plan);
  }

  Ring::Cursor produce(const Batch& batch) {
    const Ring& ring = rings_[batch.ring];
    PartitionBuilder builder = batch.sources.last != nullptr
                                   ? PartitionBuilder::after(batch.sources.last)
                                   : PartitionBuilder(&batch.block().front());
    const Ring::Cursor cursor = ring.cursor(builder);
    ring.acquire(builder, cursor);
    int64_t bytes = 0;
    for (const Transfer* transfer : batch.transfers)
      bytes += transfer->isCopied ? tileBytesOf(transfer->storage) : 0;
    if (bytes > 0) builder.in<ExpectOp>(producer_, ring.ready(), cursor.index, bytes);
    for (const auto [i, transfer] : llvm::enumerate(batch.transfers)) {
      if (!transfer->isCopied) continue;
      TmaAccess(transfer->value.getDefiningOp(), transfer->storage, sharesOf(*transfer),
                plans_[batch.ring].slots, variables_)
          .load(builder, ring.slot(builder, i, cursor), ring.ready(), cursor.index);
    }
    bool hasWritten = false;
    for (const auto [i, transfer] : llvm::enumerate(batch.transfers)) {
      if (transfer->isCopied) continue;
      write(builder, *transfer, ring.slot(builder, i, cursor));
      hasWritten = true;
    }
    if (batch.isFetched()) builder.in<ExpectCopiesOp>(producer_, ring.ready(), cursor.index);
    if (hasWritten) builder.in<ArriveOp>(producer_, ring.ready(), cursor.index, Value(), false);
    ring.advance(builder, cursor);
    return cursor;
  }

  void write(PartitionBuilder& builder, const Transfer& transfer, Value buffer) const {
    LoadOp load = transfer.fetch;
    if (!load) {
      builder.in<WriteOp>(producer_, transfer.value, buffer);
      return;
    }
    if (transfer.value != load)
      buffer = TransposeOp::create(builder, buffer, ArrayRef<int64_t>{1, 0});
    builder.in<CopyOp>(producer_, load.getBase(), load.getOffsets(), buffer, load.getMask());
  }

  void consume(const Batch& batch, const Ring::Cursor& cursor) const {
    const Ring& ring = rings_[batch.ring];
    for (const auto& [consumer, range] : batch.consumers) {
      PartitionBuilder builder(range.first);
      ring.await(builder, consumer, cursor);
      // The producer has gone on by the time that its copies land, so it cannot fence them.
      if (batch.isFetched() && range.isInPlace) builder.in<ProxyFenceOp>(consumer);
    }
    for (const auto [i, transfer] : llvm::enumerate(batch.transfers)) {
      if (Operation* reader = readerOf(*transfer)) {
        PartitionBuilder builder(reader);
        const Value tile = builder.in<ReadOp>(Partition::kUser, ring.slot(builder, i, cursor));
        for (OpOperand* use : transfer->inRegisters) use->set(tile);
        // Or the next copy into the slot could overtake the read.
        if (transfer->isCopied) builder.in<ProxyFenceOp>(Partition::kUser);
      }
      for (const auto& [use, path] : transfer->inPlace) {
        PartitionBuilder builder(use->getOwner());
        const Value view = path.apply(builder, ring.slot(builder, i, cursor));
        use->set(isa<DotOp>(use->getOwner()) ? builder.in<ReadOp>(Partition::kMma, view) : view);
      }
    }
    for (const auto& [consumer, range] : batch.consumers) {
      PartitionBuilder builder =
          range.isInPlace ? PartitionBuilder::after(range.last) : PartitionBuilder(range.last);
      ring.release(builder, range.isInPlace ? Partition::kMma : consumer, cursor);
    }
  }

  func::FuncOp kernel_;
  Partition producer_;
  const GpuTarget& target_;
  Variables variables_;
  SmallVector<Batch, 0> batches_;
  SmallVector<Ring::Plan, 0> plans_;
  SmallVector<Ring, 0> rings_;
};

}  // namespace

void passThroughRings(func::FuncOp kernel, Partition producer, ArrayRef<Transfer> transfers,
                      const GpuTarget& target) {
  RingBuilder(kernel, producer, target).run(transfers);
}

}  // namespace heddle::gpu
