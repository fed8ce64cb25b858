// TMA for the descriptor accesses that no ring took. A load waits for its own copy. A store is
// asynchronous: it waits only for the one that last used its buffer.

#include "compiler/gpu/layout/passes.h"
#include "compiler/gpu/specialize/passes.h"
#include "compiler/gpu/specialize/tma.h"
#include "compiler/transforms/named_pass.h"

namespace heddle::gpu {

using namespace mlir;
using namespace tile;

namespace {

/// A larger store goes through two buffers of half this size, a window of columns at a time.
constexpr int64_t kStagingBytes = 32 << 10;
/// Left for the scratch of conversions and reductions.
constexpr int64_t kScratchAllowance = 20 << 10;
constexpr StringLiteral kNoRoom = "shared memory has no room for its buffer";

/// The buffers that a store of `tile` passes through. They are matrices if there are two.
BufferType stagingOf(RankedTensorType tile) {
  const BufferType whole = BufferType::shared(tile.getShape(), tile.getElementType(), 1);
  const int64_t rows = tile.getNumElements() / tile.getShape().back();
  const int64_t rowBytes = std::max<int64_t>(kStagingBytes / 2 / rows, 32);
  const int64_t columns = rowBytes / elementBytes(tile);
  if (whole.bytes() <= kStagingBytes || tile.getRank() < 2 || columns >= tile.getShape().back())
    return whole;
  return BufferType::shared({rows, columns}, tile.getElementType(), 2);
}

/// Rewrites the accesses of one set of warps.
class TmaSelector {
 public:
  TmaSelector(func::FuncOp kernel, Block& body, Variables& variables, int64_t& room)
      : kernel_(kernel), body_(body), variables_(variables), room_(room) {}

  void run(ArrayRef<Operation*> accesses) {
    SmallVector<BarrierOp> barriers;
    body_.walk([&](BarrierOp barrier) { barriers.push_back(barrier); });
    for (Operation* access : accesses) {
      if (body_.findAncestorOpInBlock(*access) == nullptr) continue;
      if (auto write = dyn_cast<DescriptorStoreOp>(access)) {
        store(write);
      } else {
        load(access);
      }
    }
    if (staging_.empty()) return;
    // A barrier orders global memory, and so the stores before it with those after it.
    for (BarrierOp barrier : barriers) {
      PartitionBuilder builder(barrier);
      TmaStoreWaitOp::create(builder, 0, /*complete=*/true);
    }
    PartitionBuilder builder(body_.getTerminator());
    TmaStoreWaitOp::create(builder, 0, false);
  }

  SmallVector<Operation*> replaced;

 private:
  void load(Operation* access) {
    const BufferType type = tmaBufferOf(access);
    if (type.bytes() > room_) return explainAccess(access, "TMA", kNoRoom);
    PartitionBuilder start = PartitionBuilder::atStartOf(kernel_);
    const Value ready = start.mbarriers(1, tile::warpsOf(access));
    const Value zero = start.i32(0);
    const Variables::Id phase = variables_.declare(zero);

    PartitionBuilder builder(access);
    const Value buffer = AllocOp::create(builder, type, /*synchronized=*/true);
    // The memory may have held anything, which every thread must be done with.
    ProxyFenceOp::create(builder);
    BarrierOp::create(builder);
    ExpectOp::create(builder, ready, zero, tileBytesOf(type));
    TmaAccess(access, type, 1, 0, variables_).load(builder, buffer, ready, zero);
    const Value parity = variables_.get(builder, phase);
    WaitOp::create(builder, ready, zero, parity);
    variables_.set(builder, phase, builder.wrap(parity) ^ 1);
    access->getResult(0).replaceAllUsesWith(ReadOp::create(builder, buffer));
    replaced.push_back(access);
  }

  void store(DescriptorStoreOp access) {
    const RankedTensorType tile = access.getValue().getType();
    const BufferType staging = stagingOf(tile);
    if (!staging_.contains(staging)) {
      if (staging.bytes() > room_) return explainAccess(access, "TMA", kNoRoom);
      room_ -= staging.bytes();
      PartitionBuilder start(&body_.front());
      staging_[staging] = AllocOp::create(start, staging, /*synchronized=*/true);
    }
    const int64_t slots = staging.getSlots();
    const int64_t columns = staging.getShape().back();
    SmallVector<int64_t> window(tile.getShape());
    window.back() = columns;

    PartitionBuilder builder(access);
    Value value = access.getValue();
    if (slots > 1 && tile.getRank() > 2) {
      value = ReshapeOp::create(
          builder, value, ArrayRef<int64_t>{staging.getShape().front(), tile.getShape().back()});
    }
    TmaAccess tma(access, staging.reshaped(window), 1, slots, variables_);
    // The windows are even in number, so the last store always came from the other buffer.
    for (int64_t column = 0; column < tile.getShape().back(); column += columns) {
      Value buffer = SlotOp::create(builder, staging.withSlots(0), staging_[staging],
                                    builder.i32(column / columns % slots));
      TmaStoreWaitOp::create(builder, slots - 1, false);
      BarrierOp::create(builder);
      WriteOp::create(builder, value, buffer, column);
      BarrierOp::create(builder);
      if (slots > 1 && tile.getRank() > 2) buffer = ReshapeOp::create(builder, buffer, window);
      tma.store(builder, buffer, column);
    }
    replaced.push_back(access);
  }

  func::FuncOp kernel_;
  Block& body_;
  Variables& variables_;
  int64_t& room_;
  DenseMap<Type, Value> staging_;
};

struct SelectTmaPass : NamedPass<SelectTmaPass> {
  static constexpr StringRef kName = "tile-select-tma";
  static constexpr StringRef kSummary = "Give TMA the descriptor accesses that it can do";

  explicit SelectTmaPass(const GpuTarget& target) : target(target) {}

  void runOnOperation() override {
    func::FuncOp kernel = getOperation();
    if (!target.hasTma() ||
        !kernel.walk([](DescriptorOp) { return WalkResult::interrupt(); }).wasInterrupted())
      return;
    const TmaAnalysis tma(kernel, target);
    SmallVector<Operation*> accesses;
    int64_t taken = 0;
    kernel.walk([&](Operation* op) {
      if (const StringRef obstacle = tma.obstacle(op); obstacle.empty()) {
        accesses.push_back(op);
      } else if (isa<DescriptorLoadOp, DescriptorGatherOp, DescriptorStoreOp>(op)) {
        explainAccess(op, "TMA", obstacle);
      }
      if (auto buffer = dyn_cast<AllocOp>(op); buffer && !buffer.getType().getInTensorMemory())
        taken += buffer.getType().bytes();
    });

    SmallVector<Block*> bodies = {&kernel.front()};
    int64_t room = target.sharedBytes() - taken - kScratchAllowance;
    for (WarpSpecializeOp op : kernel.getOps<WarpSpecializeOp>()) {
      bodies = llvm::map_to_vector(op.getPartitions(), [](Region& part) { return &part.front(); });
      // Its rings were fitted around these buffers.
      room = 4 * kStagingBytes;
    }
    Variables variables;
    SmallVector<Operation*> replaced;
    for (Block* body : bodies) {
      TmaSelector selector(kernel, *body, variables, room);
      selector.run(accesses);
      replaced.append(selector.replaced);
    }
    for (Operation* access : replaced) access->erase();
    variables.promote(kernel.front());
    kernel.walk([](DescriptorOp descriptor) {
      if (descriptor->use_empty()) descriptor.erase();
    });
  }

  GpuTarget target;
};

}  // namespace

std::unique_ptr<Pass> createSelectTmaPass(const GpuTarget& target) {
  return std::make_unique<SelectTmaPass>(target);
}

}  // namespace heddle::gpu
