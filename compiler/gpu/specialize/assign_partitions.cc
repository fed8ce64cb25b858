// Step 1: decides which warps run each op.

#include "compiler/gpu/specialize/slice.h"
#include "compiler/gpu/specialize/steps.h"
#include "compiler/gpu/specialize/tma.h"
#include "mlir/Transforms/RegionUtils.h"

namespace heddle::gpu {

using namespace mlir;
using namespace tile;

namespace {

constexpr int kTileLoadWarps = WarpSpecializeOp::kGroupWarps;

class Assigner {
 public:
  Assigner(func::FuncOp kernel, const GpuTarget& target)
      : kernel_(kernel), target_(target), tma_(kernel, target) {
    forEachOp(kernel.front(), [&](Operation* op) { ops_.push_back(op); });
  }

  Status run() {
    findAddresses();
    findOwned();
    HEDDLE_TRY(checkOverrides());
    for (Operation* op : ops_) {
      if (!partitionOf(op) && isOwned(op) && tma_.obstacle(op).empty() &&
          op->getNumResults() == 1 && !dependsOnOwned(op))
        assign(op, Partition::kLoad);
    }
    for (Operation* op : ops_) {
      if (auto dot = dyn_cast<DotOp>(op)) HEDDLE_TRY(assignProduct(dot));
    }
    HEDDLE_TRY(checkLoops());
    assignTheRest();
    return {};
  }

 private:
  /// What addresses and control flow are computed from. A load in there is cheaper to repeat in
  /// each partition than to pass along.
  void findAddresses() {
    Slice slice(kernel_.front());
    for (Operation* op : ops_) {
      if (isa<scf::ForOp, scf::IfOp>(op)) slice.add(op);
      if (!isGlobalLoad(op)) continue;
      for (const Value operand : op->getOperands()) slice.add(operand);
    }
    addresses_ = slice.ops();
  }

  /// Whether only one partition can compute `op`, whatever its operands.
  bool startsOwned(Operation* op) const {
    if (op->hasAttr(kPartition)) return true;
    if (op->getNumResults() == 1 && tma_.obstacle(op).empty()) return !addresses_.contains(op);
    return op
        ->walk([&](Operation* part) {
          const bool isRepeatable =
              isGlobalLoad(part)
                  ? !tma_.readsWrittenMemory(part)
                  : !isa<DotOp>(part) && (part->getNumRegions() != 0 || isMemoryEffectFree(part));
          return isRepeatable ? WalkResult::advance() : WalkResult::interrupt();
        })
        .wasInterrupted();
  }

  bool isOwned(Operation* op) const { return owned_.contains(op); }
  bool isOwned(Value value) const { return ownedValues_.contains(value); }

  bool hasOwnedControl(Operation* op) const {
    Operation* parent = op->getParentOp();
    return parent != kernel_ && isOwned(parent);
  }

  bool dependsOnOwned(Operation* op) const {
    const auto owned = [&](Value value) { return isOwned(value); };
    if (hasOwnedControl(op)) return true;
    if (isa<scf::ForOp, scf::IfOp>(op)) return llvm::any_of(controlOperandsOf(op), owned);
    SetVector<Value> captured;
    getUsedValuesDefinedAbove(op->getRegions(), captured);
    return llvm::any_of(op->getOperands(), owned) || llvm::any_of(captured, owned);
  }

  /// An owned op runs in one partition. A loop or branch is owned if its control is.
  void findOwned() {
    for (Operation* op : ops_) {
      if (!isa<scf::ForOp, scf::IfOp>(op) && startsOwned(op)) owned_.insert(op);
    }
    for (size_t known = -1; known != owned_.size() + ownedValues_.size();) {
      known = owned_.size() + ownedValues_.size();
      for (Operation* op : ops_) {
        if (dependsOnOwned(op)) owned_.insert(op);
        SmallVector<Value> values(op->getResults());
        if (auto loop = dyn_cast<scf::ForOp>(op))
          llvm::append_range(values, loop.getBody()->getArguments());
        for (const Value value : values) {
          if (isOwned(op) ||
              llvm::any_of(incomingOf(value), [&](OpOperand* in) { return isOwned(in->get()); }))
            ownedValues_.insert(value);
        }
      }
    }
  }

  Status checkOverrides() {
    for (Operation* op : ops_) {
      if (!op->hasAttr(kPartition)) continue;
      const std::string name = op->getName().getStringRef().str();
      const std::optional<Partition> partition = partitionOf(op);
      if (!partition)
        return invalidArgument("the partition of {} is not \"user\", \"load\" or \"mma\"", name);
      if (partition == Partition::kLoad &&
          (op->getNumResults() != 1 || !isTile(op->getResult(0).getType()) || isa<DotOp>(op) ||
           op->getNumRegions() != 0 || hasOwnedControl(op) || tma_.readsWrittenMemory(op)))
        return invalidArgument("{} cannot run ahead in the load partition", name);
      if (partition == Partition::kMma && !isa<DotOp>(op) && !isView(op))
        return invalidArgument("{} cannot run in the mma partition", name);
    }
    return {};
  }

  bool isLoadedInPlace(OpOperand& use) const {
    const std::optional<ViewPath> path = ViewPath::fromLoad(use.get());
    if (!path) return false;
    Operation* root = path->root.getDefiningOp();
    if (tma_.obstacle(root).empty()) return path->isReadable(tmaBufferOf(root), use);
    return path->views.empty() && storageFor(use);
  }

  /// Whether the load partition can fetch the operand with its threads, and prepare it.
  bool isFetchedByThreads(OpOperand& use) const {
    scf::ForOp loop = markedLoopAround(use.getOwner());
    Operation* source = use.get().getDefiningOp();
    if (!loop || source == nullptr || source->getNumRegions() != 0 || isOwned(source) ||
        partitionOf(source) || !storageFor(use))
      return false;
    Slice slice(*loop.getBody());
    slice.add(use.get());
    return llvm::any_of(slice.ops(), isGlobalLoad);
  }

  Status assignProduct(DotOp dot) {
    if (partitionOf(dot) == Partition::kUser) return {};
    const int warps = tile::warpsOf(dot);
    OpOperand& right = dot.getBMutable();
    const bool fits =
        !hasOwnedControl(dot) &&
        (target_.hasWgmma()
             ? fitsWgmma(dot, warps) && (isLoadedInPlace(right) || isFetchedByThreads(right))
             : fitsTcgen05(dot, warps) && storageFor(dot.getAMutable()) && storageFor(right));
    if (!fits && partitionOf(dot))
      return unsupported("a product in the mma partition does not fit {}", target_.name());
    if (!fits) return {};
    assign(dot, Partition::kMma);
    for (OpOperand* factor : factorsOf(dot)) {
      OpOperand& use = *factor;
      if (isFetchedByThreads(use)) {
        // Any other user keeps a tile of its own.
        Operation* source = use.get().getDefiningOp();
        if (!source->hasOneUse()) source = OpBuilder(source).clone(*source);
        assign(source, Partition::kLoad);
        use.set(source->getResult(0));
      } else if (isLoadedInPlace(use)) {
        const ViewPath path = *ViewPath::fromLoad(use.get());
        for (Operation* view : path.views) {
          if (!partitionOf(view) && view->hasOneUse()) assign(view, Partition::kMma);
        }
      }
    }
    return {};
  }

  /// Why the load partition would have nothing to do in `loop`; empty if it has.
  std::string idleness(scf::ForOp loop) const {
    if (!llvm::is_contained(ops_, loop)) return "it is inside an scf.while";
    if (isOwned(loop.getOperation()))
      return "whether it runs, or how often, depends on a product or on memory that is stored to";
    bool isBusy = false;
    std::string reason =
        "it has no descriptor load, and no load that feeds an asynchronous product";
    loop.walk([&](Operation* op) {
      isBusy |= partitionOf(op) == Partition::kLoad;
      if (!isa<DescriptorLoadOp, DescriptorGatherOp>(op)) return;
      if (const StringRef obstacle = tma_.obstacle(op); !obstacle.empty()) {
        reason = ("TMA cannot do its load, because " + obstacle).str();
      } else {
        reason = partitionOf(op)
                     ? "its load is assigned to the user"
                     : "its load cannot run ahead of the ops that it depends on or feeds";
      }
    });
    return isBusy ? "" : reason;
  }

  Status checkLoops() {
    SmallVector<std::pair<scf::ForOp, std::string>> idle;
    size_t marked = 0;
    kernel_.walk([&](scf::ForOp loop) {
      if (!loop->hasAttr(kSpecialize)) return;
      ++marked;
      if (std::string reason = idleness(loop); !reason.empty()) idle.emplace_back(loop, reason);
    });
    if (marked == 0) return unsupported("no loop is marked");
    if (idle.size() == marked) return unsupported("{}", idle.front().second);
    for (auto& [loop, reason] : idle) {
      emitRemark(loop.getLoc()) << "this loop stays on the user's warps: " << reason;
      loop->removeAttr(kSpecialize);
      loop.walk([](Operation* op) {
        if (partitionOf(op)) assign(op, Partition::kUser);
      });
    }
    return {};
  }

  void assignTheRest() {
    bool loadsWithThreads = false;
    forEachOp(kernel_.front(), [&](Operation* op) {
      if (!partitionOf(op) && isOwned(op) && !isa<scf::ForOp, scf::IfOp>(op))
        assign(op, Partition::kUser);
      loadsWithThreads |= partitionOf(op) == Partition::kLoad && !tma_.obstacle(op).empty();
    });
    if (!kernel_->hasAttr(kLoadWarps)) {
      kernel_->setAttr(kLoadWarps,
                       Builder(kernel_).getI32IntegerAttr(loadsWithThreads ? kTileLoadWarps : 1));
    }
  }

  func::FuncOp kernel_;
  const GpuTarget& target_;
  TmaAnalysis tma_;
  SmallVector<Operation*> ops_;
  DenseSet<Operation*> addresses_;
  DenseSet<Operation*> owned_;
  DenseSet<Value> ownedValues_;
};

}  // namespace

Status assignPartitions(func::FuncOp kernel, const GpuTarget& target) {
  if (!target.hasTma()) return unsupported("{} has no TMA or mbarriers", target.name());
  if (warpsOf(kernel, Partition::kUser) % WarpSpecializeOp::kGroupWarps != 0 ||
      warpsOf(kernel, Partition::kUser) > 16)
    return unsupported("its kernel does not have 4, 8 or 16 warps");
  if (const Attribute given = kernel->getAttr(kLoadWarps)) {
    const auto warps = dyn_cast<IntegerAttr>(given);
    if (!warps || (warps.getValue() != 1 && warps.getValue() != kTileLoadWarps))
      return invalidArgument("{} is not 1 or 4", kLoadWarps.str());
  }
  const WalkResult manual = kernel.walk([](Operation* op) {
    return isa<MbarriersOp, WgmmaOp, Tcgen05MmaOp, Tcgen05CopyOp>(op) ? WalkResult::interrupt()
                                                                      : WalkResult::advance();
  });
  if (manual.wasInterrupted())
    return unsupported("its kernel has mbarriers or asynchronous products of its own");
  return Assigner(kernel, target).run();
}

}  // namespace heddle::gpu
