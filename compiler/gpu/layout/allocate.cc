#include "compiler/gpu/layout/barriers.h"
#include "compiler/gpu/layout/exchange.h"
#include "compiler/gpu/layout/index_facts.h"
#include "compiler/gpu/layout/passes.h"
#include "compiler/transforms/named_pass.h"

namespace heddle::gpu {

using namespace mlir;

namespace {

constexpr int64_t kColumnBytes = 4;
constexpr int64_t kMinColumns = 32;

/// Positions of operations in the order in which they are written; both ends count.
struct Span {
  int first = 0;
  int last = 0;

  void cover(const Span& other) {
    first = std::min(first, other.first);
    last = std::max(last, other.last);
  }
};

struct Piece {
  Operation* owner = nullptr;
  int64_t size = 0;
  int64_t alignment = 1;
  Span life;
  int64_t offset = 0;
};

bool coexist(const Piece& a, const Piece& b) {
  if (a.life.first <= b.life.last && b.life.first <= a.life.last) return true;
  Region* first = groupOf(a.owner->getParentRegion());
  Region* second = groupOf(b.owner->getParentRegion());
  return first != second && first->getParentOp() == second->getParentOp();
}

/// Largest first, each at the lowest offset that is free for all its life. Gives the size.
int64_t place(MutableArrayRef<Piece> pieces) {
  std::ranges::sort(pieces, {}, [](const Piece& piece) {
    return std::tuple(-piece.alignment, -piece.size, piece.life.first);
  });
  int64_t size = 0;
  for (const auto [position, piece] : llvm::enumerate(pieces)) {
    for (bool moved = true; std::exchange(moved, false);) {
      for (const Piece& other : pieces.take_front(position)) {
        if (piece.offset < other.offset + other.size && other.offset < piece.offset + piece.size &&
            coexist(piece, other)) {
          piece.offset = llvm::alignTo(other.offset + other.size, piece.alignment);
          moved = true;
        }
      }
    }
    size = std::max(size, piece.offset + piece.size);
  }
  return size;
}

class MemoryPlan {
 public:
  explicit MemoryPlan(func::FuncOp kernel) : kernel_(kernel) {
    number(kernel);
    const Span always = spans_[kernel];
    kernel.getBody().walk([&](Operation* op) {
      if (auto alloc = dyn_cast<tile::AllocOp>(op)) return addBuffer(alloc);
      for (const Type type : op->getResultTypes()) {
        if (auto barriers = dyn_cast<tile::BarriersType>(type))
          return shared_.push_back({op, 8 * barriers.getCount(), 8, always});
      }
      // Reusing so little as a line would not be worth the barrier that it takes.
      if (const int64_t bytes = scratchBytesOf(op))
        shared_.push_back({op, bytes, kLineBytes, bytes <= kLineBytes ? always : spans_[op]});
    });
    if (!tensor_.empty()) {
      use_.tensorColumns = std::max<int64_t>(kMinColumns, llvm::PowerOf2Ceil(place(tensor_)));
      // Where the hardware reports the address of the block's tensor memory.
      shared_.push_back({kernel, 4, 4, always});
    }
    use_.sharedBytes = place(shared_);
  }

  const MemoryUse& use() const { return use_; }

  void apply() {
    Builder builder(kernel_);
    for (const Piece& piece : llvm::concat<Piece>(shared_, tensor_))
      piece.owner->setAttr(tile::kOffset, builder.getI32IntegerAttr(piece.offset));
    kernel_->setAttr(tile::kSharedBytes, builder.getI32IntegerAttr(use_.sharedBytes));
    kernel_->setAttr(tile::kTensorColumns, builder.getI32IntegerAttr(use_.tensorColumns));
  }

 private:
  void number(Operation* op) {
    const int first = count_++;
    for (Region& region : op->getRegions()) {
      for (Operation& inner : region.getOps()) number(&inner);
    }
    spans_[op] = {first, count_ - 1};
  }

  void addBuffer(tile::AllocOp alloc) {
    Span life = spans_[alloc];
    coverUses(alloc, alloc, life);
    const tile::BufferType type = alloc.getType();
    if (type.getInTensorMemory()) {
      const int64_t columns = type.slotBytes() / kColumnBytes;
      tensor_.push_back({alloc, type.bytes() / kColumnBytes, std::min(columns, kMinColumns), life});
    } else {
      const int64_t alignment = std::clamp<int64_t>(type.slotBytes(), 16, kLineBytes);
      shared_.push_back({alloc, type.bytes(), std::max(alignment, 8 * type.getSwizzle()), life});
    }
  }

  void coverUses(tile::AllocOp alloc, Value view, Span& life) {
    for (Operation* user : view.getUsers()) {
      if (isMemoryEffectFree(user)) {
        for (const Value result : user->getResults()) coverUses(alloc, result, life);
        continue;
      }
      // A loop around the use may come back to it.
      life.cover(spans_[alloc->getBlock()->findAncestorOpInBlock(*user)]);
      if (isa<tile::CopyOp, tile::WgmmaOp, tile::Tcgen05MmaOp, tile::Tcgen05CopyOp>(user)) {
        coverUntilAwaited(user, life);
      } else if (!isa<tile::ReadOp>(user) && hasEffect<MemoryEffects::Read>(user, view)) {
        // Nothing says when the copy engine has finished reading.
        life.last = count_;
        if (auto loop = outermostLoop(user)) life.cover(spans_[loop]);
      }
    }
  }

  static Operation* outermostLoop(Operation* op) {
    Operation* loop = nullptr;
    for (; op != nullptr; op = op->getParentOp()) loop = isa<LoopLikeOpInterface>(op) ? op : loop;
    return loop;
  }

  void coverUntilAwaited(Operation* start, Span& life) {
    const auto finishes = [&](Operation* op) {
      if (auto wait = dyn_cast<tile::CopyWaitOp>(op))
        return isa<tile::CopyOp>(start) && wait.getPending() == 0;
      if (auto wait = dyn_cast<tile::WgmmaWaitOp>(op))
        return isa<tile::WgmmaOp>(start) && wait.getPending() == 0;
      return isa<tile::Tcgen05WaitOp>(op) && isa<tile::Tcgen05MmaOp, tile::Tcgen05CopyOp>(start);
    };
    for (Operation* op = start; op != kernel_ && !finishes(op);) {
      const bool leaves = op->getNextNode() == nullptr;
      op = leaves ? op->getParentOp() : op->getNextNode();
      life.last = std::max(life.last, spans_[op].last);
      if (leaves && isa<LoopLikeOpInterface>(op)) life.cover(spans_[op]);
    }
  }

  func::FuncOp kernel_;
  int count_ = 0;
  DenseMap<Operation*, Span> spans_;
  SmallVector<Piece> shared_;
  SmallVector<Piece> tensor_;
  MemoryUse use_;
};

struct AllocatePass : NamedPass<AllocatePass> {
  static constexpr StringLiteral kName = "tile-allocate";
  static constexpr StringLiteral kSummary = "Places buffers by liveness, and inserts barriers";

  explicit AllocatePass(const GpuTarget& target) : target(target) {}

  void runOnOperation() override {
    func::FuncOp kernel = getOperation();
    MemoryPlan plan(kernel);
    const auto fits = [&](int64_t used, int64_t limit, StringRef unit) {
      if (used <= limit) return true;
      kernel.emitError() << "kernel '" << kernel.getName() << "' needs " << used << " " << unit
                         << ", and " << target.name() << " has " << limit;
      return false;
    };
    if (!fits(plan.use().sharedBytes, target.sharedBytes(), "bytes of shared memory") ||
        !fits(plan.use().tensorColumns, kMaxTensorColumns, "columns of tensor memory"))
      return signalPassFailure();
    plan.apply();
    insertBarriers(kernel);
  }

  GpuTarget target;
};

}  // namespace

MemoryUse memoryUseOf(func::FuncOp kernel) { return MemoryPlan(kernel).use(); }

std::unique_ptr<Pass> createAllocatePass(const GpuTarget& target) {
  return std::make_unique<AllocatePass>(target);
}

}  // namespace heddle::gpu
