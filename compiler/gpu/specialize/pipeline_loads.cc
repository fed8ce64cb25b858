// Step 2: finds how each loaded tile is used, and passes it through a ring.

#include "compiler/gpu/specialize/ring.h"
#include "compiler/gpu/specialize/steps.h"
#include "compiler/gpu/specialize/tma.h"

namespace heddle::gpu {

using namespace mlir;
using namespace tile;

namespace {

constexpr int64_t kLeastCopyBytes = 4;

bool isAsynchronousOperand(OpOperand& use) {
  return isa<DotOp>(use.getOwner()) && partitionOf(use.getOwner()) == Partition::kMma &&
         use.getOperandNumber() != 2;
}

/// Records the products that can read `view` in place. Returns whether anything else uses it.
bool findUses(Transfer& transfer, Value view) {
  bool isInRegisters = false;
  for (OpOperand& use : view.getUses()) {
    Operation* user = use.getOwner();
    if (partitionOf(user) == Partition::kLoad) continue;
    if (isAsynchronousOperand(use)) {
      if (const ViewPath path = *ViewPath::fromLoad(view); path.isReadable(transfer.storage, use)) {
        transfer.inPlace.emplace_back(&use, path);
        continue;
      }
    }
    if (isView(user)) {
      if (!findUses(transfer, user->getResult(0))) continue;
      assign(user, Partition::kUser);
    }
    if (view == transfer.value) transfer.inRegisters.push_back(&use);
    isInRegisters = true;
  }
  return isInRegisters;
}

/// Has the mma partition copy a left side to tensor memory once for each load, ahead of any loop
/// around the product. Gives the copy's source, which is yet to be set.
OpOperand* copyToTensorMemory(OpOperand& left, Block& loaded) {
  Operation* dot = left.getOwner();
  PartitionBuilder start = PartitionBuilder::atStartOf(dot->getParentOfType<func::FuncOp>());
  const Value buffer = AllocOp::create(start, tensorBufferOf(left), /*synchronized=*/true);
  left.set(PartitionBuilder(dot).in<ReadOp>(Partition::kMma, buffer));
  PartitionBuilder builder(loaded.findAncestorOpInBlock(*dot));
  return &builder.in<Tcgen05CopyOp>(Partition::kMma, buffer, buffer, false).getFromMutable();
}

BufferType writtenStorageOf(Value tile) {
  for (OpOperand& use : tile.getUses()) {
    if (!isAsynchronousOperand(use)) continue;
    if (const std::optional<BufferType> storage = storageFor(use)) return *storage;
  }
  return BufferType::shared(shapeOf(tile.getType()), elementOf(tile.getType()));
}

/// The load that `tile` comes from, if cp.async can take it to `storage` past the registers.
LoadOp fetchOf(Value tile, BufferType storage, const IndexAnalysis& facts) {
  if (auto transpose = tile.getDefiningOp<TransposeOp>();
      transpose && transpose.getPermutation() == ArrayRef<int64_t>{1, 0}) {
    tile = transpose.getInput();
    storage = storage.transposed({1, 0});
  }
  auto load = tile.getDefiningOp<LoadOp>();
  if (!load || (load.getOther() && !isZero(load.getOther()))) return {};
  const size_t bits =
      facts.copyBits(load.getBase(), load.getOffsets(), load.getMask(), storage).size();
  return elementBytes(storage) << bits >= kLeastCopyBytes ? load : LoadOp();
}

}  // namespace

int stagesWanted(scf::ForOp loop, const GpuTarget& target) {
  if (target.tuning.stages) return *target.tuning.stages;
  if (const auto stages = loop->getAttrOfType<IntegerAttr>(kStages))
    return static_cast<int>(stages.getInt());
  const std::optional<int64_t> trips = tripsOf(loop);
  if (!trips || loop->getParentOfType<scf::ForOp>()) return Depth::kDefaultStages;
  // One more, for an iteration that may have been peeled.
  return static_cast<int>(std::min<int64_t>(*trips, Depth::kDefaultStages - 1) + 1);
}

Status pipelineLoads(func::FuncOp kernel, const GpuTarget& target, const Depth& depth) {
  const TmaAnalysis tma(kernel, target);
  SmallVector<Transfer, 0> transfers;
  forEachOp(kernel.front(), [&](Operation* op) {
    if (partitionOf(op) != Partition::kLoad || op->getNumResults() != 1) return;
    Transfer& transfer = transfers.emplace_back();
    transfer.value = op->getResult(0);
    transfer.isCopied = tma.obstacle(op).empty();
    transfer.storage = transfer.isCopied ? tmaBufferOf(op) : writtenStorageOf(transfer.value);
    transfer.fetch = fetchOf(transfer.value, transfer.storage, tma.facts());
    if (scf::ForOp loop = markedLoopAround(op))
      transfer.stages = std::min(depth.stages, stagesWanted(loop, target));
    findUses(transfer, transfer.value);
  });
  for (Transfer& transfer : transfers) {
    for (auto& [use, path] : transfer.inPlace) {
      if (goesToTensorMemory(*use))
        use = copyToTensorMemory(*use, *transfer.value.getParentBlock());
    }
  }
  if (transfers.empty()) return unsupported("nothing is assigned to the load partition");
  passThroughRings(kernel, Partition::kLoad, transfers, target);
  return {};
}

}  // namespace heddle::gpu
