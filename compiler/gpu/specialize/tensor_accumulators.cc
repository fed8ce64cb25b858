// Step 3 on sm_100a: accumulators live in tensor memory, in rings whose producer is the mma
// partition. It holds a slot while it adds to it, and hands it over for each visit by the user.

#include "compiler/gpu/specialize/accumulator.h"
#include "compiler/gpu/specialize/ring.h"
#include "compiler/gpu/specialize/steps.h"

namespace heddle::gpu {

using namespace mlir;
using namespace tile;

namespace {

constexpr int64_t kTensorMemoryRows = 128;

/// Passes the operands that the user computes, such as attention's probabilities, through rings.
Status handOverOperands(func::FuncOp kernel, const GpuTarget& target, const Depth& depth) {
  SmallVector<Transfer, 0> transfers;
  const WalkResult result = kernel.walk([&](DotOp dot) {
    if (partitionOf(dot) != Partition::kMma) return WalkResult::advance();
    for (OpOperand* factor : factorsOf(dot)) {
      OpOperand& use = *factor;
      if (bufferBehind(use.get())) continue;
      std::optional<BufferType> storage = storageFor(use);
      if (!storage) return WalkResult::interrupt();
      // Only a left operand can be there, and it is best if it was an accumulator's rows before.
      if (goesToTensorMemory(use) ||
          (depth.isGenerous && use.getOperandNumber() == 0 && storage->isRowMajor() &&
           storage->getShape().front() == kTensorMemoryRows && elementBytes(*storage) == 2))
        storage = tensorBufferOf(use);
      auto* earlier = llvm::find_if(transfers, [&](const Transfer& transfer) {
        return transfer.value == use.get() && transfer.storage == *storage;
      });
      Transfer& transfer = earlier != transfers.end() ? *earlier : transfers.emplace_back();
      transfer.value = use.get();
      transfer.storage = *storage;
      transfer.inPlace.emplace_back(&use, ViewPath());
    }
    return WalkResult::advance();
  });
  if (result.wasInterrupted()) return unsupported("tcgen05 cannot read an operand of a product");
  passThroughRings(kernel, Partition::kUser, transfers, target);
  return {};
}

class AccumulatorRing {
 public:
  AccumulatorRing(func::FuncOp kernel, const Accumulator& accumulator, bool alternates,
                  Variables& variables)
      : accumulator_(accumulator),
        variables_(variables),
        ring_(kernel,
              {.tiles = {BufferType::tensorMemory(shapeOf(accumulator.type()),
                                                  elementOf(accumulator.type()))},
               .slots = alternates ? 2 : 1,
               .producer = Partition::kMma,
               .readyArrivals = 1,
               .emptyArrivals = warpsOf(kernel, Partition::kUser)},
              variables) {
    PartitionBuilder builder = PartitionBuilder::atStartOf(kernel);
    isFilled_ = variables.declare(builder.i1(false));
    zeros_ = builder.constant(builder.getZeroAttr(accumulator.type()));
  }

  /// `isHeld` says that the mma partition has surely acquired the current slot.
  void rewrite(Block& block, bool& isHeld) {
    // The kernel's own block starts with the rings.
    Position position{isa<func::FuncOp>(block.getParentOp()) ? nullptr : &block.front(), {}, {}};
    for (Operation* op : llvm::to_vector(llvm::make_pointer_range(block))) {
      for (const auto& [value, before] : accumulator_.reads()) {
        if (before == op) read(value, op, position, isHeld);
      }
      for (OpOperand& use : op->getOpOperands()) enter(use, position, isHeld);
      if (isa<DotOp>(op) && accumulator_.resultOf(op)) {
        multiply(cast<DotOp>(op), isHeld);
      } else if (accumulator_.isActiveIn(op)) {
        rewriteControl(op, isHeld);
      } else {
        continue;
      }
      position = {op->getNextNode(), {}, {}};
    }
  }

  /// Leaves the old values unused. Until then, every accumulator's ops stay where it found them.
  void finish() {
    for (const auto& [use, entry] : accumulator_.entries()) use->set(zeros_);
  }

 private:
  /// How far the walk of a block has come.
  struct Position {
    /// The earliest place to hand over the slot: after the last op that touched it.
    Operation* handOver = nullptr;
    /// The end of a visit that nothing has followed yet, and the slot that it was for.
    ArriveOp release;
    Value slot;
  };

  void hold(PartitionBuilder& builder, bool& isHeld) {
    if (!isHeld) ring_.acquire(builder, ring_.cursor(builder));
    isHeld = true;
  }

  /// Returns a builder inside the visit.
  PartitionBuilder visit(Operation* op, Position& position, bool& isHeld) {
    PartitionBuilder mma(position.handOver != nullptr ? position.handOver : op);
    hold(mma, isHeld);
    const Ring::Cursor cursor = ring_.cursor(mma);
    mma.in<CommitOp>(Partition::kMma, ring_.ready(), cursor.index, false);
    isHeld = false;

    PartitionBuilder user(op);
    ring_.await(user, Partition::kUser, cursor);
    position = {op, {}, ring_.slot(user, 0, cursor)};
    position.release = ring_.release(user, Partition::kUser, cursor);
    ring_.advance(user, cursor);
    return PartitionBuilder(position.release);
  }

  void read(Value value, Operation* op, Position& position, bool& isHeld) {
    PartitionBuilder builder = visit(op, position, isHeld);
    Value tile;
    if (accumulator_.mayBeReset(value)) {
      auto branch =
          scf::IfOp::create(builder, value.getType(), variables_.get(builder, isFilled_), true);
      builder.setInsertionPointToStart(branch.elseBlock());
      scf::YieldOp::create(builder, zeros_);
      builder.setInsertionPointToStart(branch.thenBlock());
      scf::YieldOp::create(builder,
                           builder.in<ReadOp>(Partition::kUser, position.slot).getResult());
      tile = branch.getResult(0);
    } else {
      tile = builder.in<ReadOp>(Partition::kUser, position.slot);
    }
    value.replaceUsesWithIf(tile, [&](OpOperand& use) { return !accumulator_.isKept(use); });
  }

  void enter(OpOperand& use, Position& position, bool& isHeld) {
    const auto* entry = accumulator_.entries().find(&use);
    if (entry == accumulator_.entries().end() || entry->second == Accumulator::Entry::kKept) return;
    const bool isWritten = entry->second == Accumulator::Entry::kWritten;
    if (isWritten) {
      // A read, its arithmetic and the write make one visit.
      if (position.release) {
        position.release->moveBefore(use.getOwner());
      } else {
        visit(use.getOwner(), position, isHeld);
      }
      PartitionBuilder(position.release).in<WriteOp>(Partition::kUser, use.get(), position.slot);
    }
    PartitionBuilder builder(use.getOwner());
    variables_.set(builder, isFilled_, builder.i1(isWritten));
  }

  void multiply(DotOp dot, bool& isHeld) {
    PartitionBuilder builder(dot);
    hold(builder, isHeld);
    // Products and copies run in order, so one buffer serves every iteration's scales.
    SmallVector<Value, 2> scales;
    PartitionBuilder start = PartitionBuilder::atStartOf(dot->getParentOfType<func::FuncOp>());
    for (OpOperand& use : dot.getScalesMutable()) {
      scales.push_back(AllocOp::create(start, tensorBufferOf(use), /*synchronized=*/true));
      builder.in<Tcgen05CopyOp>(Partition::kMma, bufferBehind(use.get()), scales.back(), true);
    }
    builder.in<Tcgen05MmaOp>(Partition::kMma, bufferBehind(dot.getA()), bufferBehind(dot.getB()),
                             ring_.slot(builder, 0, ring_.cursor(builder)),
                             variables_.get(builder, isFilled_), scales, dot.getUnsignedA(),
                             dot.getUnsignedB(), dot.getFormatsAttr());
    variables_.set(builder, isFilled_, builder.i1(true));
  }

  void rewriteControl(Operation* op, bool& isHeld) {
    const bool isVisited = accumulator_.isVisitedIn(op);
    if (PartitionBuilder builder(op); !isVisited) hold(builder, isHeld);
    if (isVisited && isa<scf::ForOp>(op)) isHeld = false;
    const bool wasHeld = isHeld;
    for (Region& region : op->getRegions()) {
      bool inside = wasHeld;
      if (!region.empty()) rewrite(region.front(), inside);
      isHeld &= inside;
    }
  }

  const Accumulator& accumulator_;
  Variables& variables_;
  Ring ring_;
  /// False while the buffer stands for zeros.
  Variables::Id isFilled_ = 0;
  Value zeros_;
};

bool forbidsAlternation(const Accumulator& accumulator) {
  return llvm::any_of(accumulator.values(), [](Value value) {
    auto dot = value.getDefiningOp<DotOp>();
    scf::ForOp loop = dot ? markedLoopAround(dot) : scf::ForOp();
    return loop && loop->hasAttr(kSingleAccumulator);
  });
}

}  // namespace

Status pipelineTensorAccumulators(func::FuncOp kernel, const GpuTarget& target,
                                  const Depth& depth) {
  HEDDLE_TRY(handOverOperands(kernel, target, depth));
  // The mma partition is done with a slot when its products complete, which only a commit can tell.
  kernel.walk([](ArriveOp release) {
    if (partitionOf(release) != Partition::kMma) return;
    PartitionBuilder(release).in<CommitOp>(Partition::kMma, release.getBarriers(),
                                           release.getIndex(), release.getCluster());
    release.erase();
  });

  const SmallVector<Accumulator, 0> accumulators = Accumulator::find(kernel);
  Variables variables;
  SmallVector<AccumulatorRing, 0> rings;
  for (const Accumulator& accumulator : accumulators) {
    rings.emplace_back(
        kernel, accumulator,
        depth.isGenerous && accumulator.canAlternate() && !forbidsAlternation(accumulator),
        variables);
  }
  for (AccumulatorRing& ring : rings) {
    bool isHeld = true;  // The first slot starts empty.
    ring.rewrite(kernel.front(), isHeld);
  }
  for (AccumulatorRing& ring : rings) ring.finish();
  variables.promote(kernel.front());
  removeDeadCode(kernel);
  return {};
}

}  // namespace heddle::gpu
