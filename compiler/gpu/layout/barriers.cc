#include "compiler/gpu/layout/barriers.h"

#include <set>

#include "compiler/gpu/layout/exchange.h"
#include "compiler/gpu/layout/passes.h"

namespace heddle::gpu {

using namespace mlir;

namespace {

struct Touch {
  bool inTensorMemory = false;
  int64_t begin = 0;
  int64_t end = 0;
  bool writes = false;
  /// The allocation, if the kernel itself orders the accesses to it.
  Operation* synchronized = nullptr;

  bool conflictsWith(const Touch& other) const {
    return inTensorMemory == other.inTensorMemory && begin < other.end && other.begin < end &&
           (writes || other.writes) &&
           (synchronized == nullptr || synchronized != other.synchronized);
  }
  auto operator<=>(const Touch&) const = default;
};

using Touches = std::set<Touch>;

struct State {
  Touches sinceBarrier;
  /// Of copies and products, which take effect at some time before their wait.
  Touches inFlight;

  void merge(const State& other) {
    sinceBarrier.insert(other.sinceBarrier.begin(), other.sinceBarrier.end());
    inFlight.insert(other.inFlight.begin(), other.inFlight.end());
  }
  bool operator==(const State&) const = default;
};

int64_t offsetOf(Operation* op) { return op->getAttrOfType<IntegerAttr>(tile::kOffset).getInt(); }

Touches touchesOf(Operation* op) {
  Touches touches;
  if (const int64_t bytes = scratchBytesOf(op))
    touches.insert({false, offsetOf(op), offsetOf(op) + bytes, true});
  if (op->getNumRegions() != 0 || isMemoryEffectFree(op)) return touches;
  for (const Value operand : op->getOperands()) {
    if (!isa<tile::BufferType>(operand.getType())) continue;
    auto alloc = tile::allocationOf(operand).getDefiningOp<tile::AllocOp>();
    const tile::BufferType type = alloc.getType();
    const int64_t begin = offsetOf(alloc) * (type.getInTensorMemory() ? 4 : 1);
    touches.insert({type.getInTensorMemory(), begin, begin + type.bytes(),
                    hasEffect<MemoryEffects::Write>(op, operand),
                    alloc.getSynchronized() ? alloc.getOperation() : nullptr});
  }
  return touches;
}

void orderBefore(Operation* op, const Touches& touches, State& state) {
  for (const Touch& touch : touches) {
    if (llvm::none_of(state.sinceBarrier, [&](const Touch& a) { return a.conflictsWith(touch); }))
      continue;
    OpBuilder builder(op);
    tile::BarrierOp::create(builder, op->getLoc());
    state.sinceBarrier.clear();
  }
}

void visit(Region& region, State& state);

void visitRegions(Operation* op, State& state) {
  if (!isa<scf::IfOp>(op)) {
    // One barrier before a loop is better than one in each iteration, and groups of warps cannot
    // wait for each other once they have parted.
    op->walk([&](Operation* inner) {
      if (!state.sinceBarrier.empty() && inner != op) orderBefore(op, touchesOf(inner), state);
    });
  }
  if (isa<LoopLikeOpInterface>(op)) {
    for (std::optional<State> before; before != state;) {
      before = state;
      State inside = state;
      for (Region& region : op->getRegions()) {
        visit(region, inside);
        state.merge(inside);
      }
    }
    return;
  }
  const State entry = std::exchange(state, {});
  for (Region& region : op->getRegions()) {
    State inside = entry;
    visit(region, inside);
    state.merge(inside);
  }
}

void visit(Region& region, State& state) {
  for (Operation& op : region.getOps()) {
    if (op.getNumRegions() != 0 && !isa<tile::ReduceOp, tile::ScanOp>(op)) {
      visitRegions(&op, state);
      continue;
    }
    const Touches touches = touchesOf(&op);
    orderBefore(&op, touches, state);
    // These wait at a barrier themselves: between writing and reading their scratch, or at the end.
    if (isa<tile::BarrierOp, tile::Tcgen05WaitOp>(op) ||
        (isa<tile::ConvertLayoutOp, tile::ReduceOp, tile::ScanOp>(op) && !touches.empty()))
      state.sinceBarrier.clear();
    if (!isa<tile::Tcgen05WaitOp>(op)) state.sinceBarrier.insert(touches.begin(), touches.end());

    if (isa<tile::CopyOp, tile::WgmmaOp>(op)) state.inFlight.insert(touches.begin(), touches.end());
    if (isa<tile::CopyWaitOp, tile::WgmmaWaitOp>(op)) {
      auto copies = dyn_cast<tile::CopyWaitOp>(op);
      const bool drains =
          (copies ? copies.getPending() : cast<tile::WgmmaWaitOp>(op).getPending()) == 0;
      std::erase_if(state.inFlight, [&](const Touch& touch) {
        const bool isAwaited = touch.writes == static_cast<bool>(copies);
        if (isAwaited) state.sinceBarrier.insert(touch);
        return isAwaited && drains;
      });
    }
  }
}

}  // namespace

void insertBarriers(func::FuncOp kernel) {
  State state;
  visit(kernel.getBody(), state);
}

}  // namespace heddle::gpu
