// A loop that loads a tile only to put it in shared memory copies it there some iterations early,
// into a ring. With S slots, iteration i waits for its own copies, and then starts those of
// iteration i + S - 1 into the slot that iteration i - 1 has finished with.

#include "compiler/dialects/graph/scalar.h"
#include "compiler/gpu/layout/index_facts.h"
#include "compiler/gpu/layout/passes.h"
#include "compiler/transforms/named_pass.h"
#include "mlir/IR/IRMapping.h"

namespace heddle::gpu {

using namespace mlir;
using graph::Scalar;

namespace {

constexpr int64_t kDefaultStages = 3;
/// Left for the conversions and reductions in the loop.
constexpr int64_t kScratchAllowance = 3 << 10;

/// The writes that alone fill a buffer of the loop's body, with what the body has just loaded.
SmallVector<tile::WriteOp> findFills(scf::ForOp loop) {
  SmallVector<tile::WriteOp> fills;
  for (tile::WriteOp write : loop.getOps<tile::WriteOp>()) {
    auto alloc = write.getBuffer().getDefiningOp<tile::AllocOp>();
    Operation* load = write.getValue().getDefiningOp();
    if (!alloc || alloc->getParentOp() != loop || alloc.getSynchronized() ||
        alloc.getType().getInTensorMemory() || !isGlobalLoad(load) || !load->hasOneUse() ||
        load->getParentOp() != loop || alloc.getType().tile() != write.getValue().getType())
      continue;
    const WalkResult others = loop.walk([&](Operation* op) {
      const bool onlyReads =
          isa<tile::ReadOp, tile::WgmmaOp, tile::Tcgen05MmaOp, tile::Tcgen05CopyOp>(op) ||
          isPure(op);
      const bool touches = llvm::any_of(
          op->getOperands(), [&](Value operand) { return tile::allocationOf(operand) == alloc; });
      return op == write || onlyReads || !touches ? WalkResult::advance() : WalkResult::interrupt();
    });
    if (!others.wasInterrupted()) fills.push_back(write);
  }
  return fills;
}

class LoopPipeliner {
 public:
  LoopPipeliner(scf::ForOp loop, const GpuTarget& target)
      : loop_(loop), builder_(loop.getLoc(), loop), target_(target) {}

  void run() {
    SmallVector<tile::WriteOp> fills = findFills(loop_);
    explainOtherMatrices(fills);
    if (fills.empty()) return;
    const auto explainAll = [&](StringRef reason) {
      for (tile::WriteOp fill : fills) explainAccess(loadOf(fill), "cp.async", reason);
    };
    if (!canPipeline())
      return explainAll(
          "its loop counts without a sign, stores through a pointer that may be any argument, or "
          "has asynchronous work of its own");
    const int64_t wanted = wantedStages();
    stages_ = std::min(wanted, stagesThatFit(fills));
    if (stages_ < wanted && (target_.tuning.stages || loop_->hasAttr(tile::kStages))) {
      emitRemark(loop_.getLoc()) << "shared memory holds " << std::max<int64_t>(stages_, 1)
                                 << " of the " << wanted << " stages that were asked for";
    }
    if (stages_ < 2) return explainAll("its loop has one stage");
    for (tile::WriteOp fill : fills) {
      Operation* load = loadOf(fill);
      if (isa<tile::LoadOp>(load)) continue;
      if (target_.hasTma()) explainAccess(load, "TMA", "its loop is not specialized");
      expandDescriptorAccess(load);
    }
    const IndexAnalysis facts(loop_->getParentOfType<func::FuncOp>());
    llvm::erase_if(fills, [&](tile::WriteOp fill) {
      const StringRef obstacle = tryToAdd(fill, facts);
      if (!obstacle.empty()) explainAccess(loadOf(fill), "cp.async", obstacle);
      return !obstacle.empty();
    });
    if (fills.empty()) return;
    fills_ = fills;
    rewrite();
  }

 private:
  static Operation* loadOf(tile::WriteOp fill) { return fill.getValue().getDefiningOp(); }

  /// Only beside a product does anyone expect a matrix, unlike a few scales, to be copied ahead.
  void explainOtherMatrices(ArrayRef<tile::WriteOp> fills) {
    if (llvm::none_of(*loop_.getBody(),
                      llvm::IsaPred<tile::DotOp, tile::WgmmaOp, tile::Tcgen05MmaOp>))
      return;
    for (tile::LoadOp load : loop_.getOps<tile::LoadOp>()) {
      const ArrayRef<int64_t> shape = tile::shapeOf(load.getType());
      if (shape.size() < 2 || shape.back() * tile::elementBytes(load.getType()) < kVectorBytes ||
          llvm::is_contained(llvm::map_range(fills, loadOf), load))
        continue;
      explainAccess(load, "cp.async", "it is needed in registers");
    }
  }

  bool canPipeline() {
    if (loop_.getUnsignedCmp()) return false;
    const WalkResult result = loop_.walk([&](Operation* op) {
      if (isa<tile::StoreOp, tile::AtomicOp, tile::DescriptorStoreOp>(op)) {
        const Value binding = bindingOf(op->getOperand(1));
        written_.insert(binding);
        return binding ? WalkResult::advance() : WalkResult::interrupt();
      }
      // Copies are awaited by counting groups, and a slot is reused after one iteration.
      auto wait = dyn_cast<tile::WgmmaWaitOp>(op);
      const bool staysInFlight =
          (wait && wait.getPending() != 0) ||
          (isa<tile::WgmmaOp>(op) && !isa<tile::WgmmaWaitOp>(op->getNextNode())) ||
          (isa<tile::Tcgen05MmaOp>(op) && !isa<tile::Tcgen05WaitOp>(op->getNextNode())) ||
          (isa<tile::Tcgen05CopyOp>(op) && std::none_of(op->getIterator(), op->getBlock()->end(),
                                                        llvm::IsaPred<tile::Tcgen05WaitOp>));
      return staysInFlight || isa<tile::CopyOp, tile::CopyCommitOp>(op) ? WalkResult::interrupt()
                                                                        : WalkResult::advance();
    });
    return !result.wasInterrupted();
  }

  int64_t wantedStages() {
    int64_t stages = kDefaultStages;
    if (auto asked = loop_->getAttrOfType<IntegerAttr>(tile::kStages)) stages = asked.getInt();
    if (target_.tuning.stages) stages = *target_.tuning.stages;
    if (const std::optional<APInt> trips = loop_.getStaticTripCount())
      stages = std::min<int64_t>(stages, trips->getLimitedValue(stages));
    return stages;
  }

  int64_t stagesThatFit(ArrayRef<tile::WriteOp> fills) {
    llvm::SetVector<Value> buffers;
    loop_.walk([&](Operation* op) {
      for (const Value operand : op->getOperands()) {
        auto type = dyn_cast<tile::BufferType>(operand.getType());
        if (type && !type.getInTensorMemory()) buffers.insert(tile::allocationOf(operand));
      }
    });
    int64_t room = target_.sharedBytes() - kScratchAllowance;
    for (const Value buffer : buffers) room -= cast<tile::BufferType>(buffer.getType()).bytes();
    int64_t stageBytes = 0;
    for (tile::WriteOp fill : fills) stageBytes += fill.getBuffer().getType().bytes();
    return 1 + room / stageBytes;
  }

  bool isUnchanging(Operation* load) const {
    const Value binding = bindingOf(load->getOperand(0));
    return written_.empty() || (binding && !written_.contains(binding));
  }

  /// Adds what the load's addresses depend on to the work that is done early, if it all can be.
  /// Otherwise it says why not.
  StringRef tryToAdd(tile::WriteOp fill, const IndexAnalysis& facts) {
    auto load = fill.getValue().getDefiningOp<tile::LoadOp>();
    const tile::BufferType buffer = fill.getBuffer().getType();
    const size_t bits =
        facts.copyBits(load.getBase(), load.getOffsets(), load.getMask(), buffer).size();
    if (tile::elementBytes(buffer) << bits < 4) return kNoRunsToCopy;
    if (!isUnchanging(load)) return "its loop also stores to its array";
    if (load.getOther() && !isZero(load.getOther())) return "its masked elements are not 0";
    llvm::SetVector<Value> needed = early_;
    needed.insert_range(load->getOperands());
    for (size_t next = early_.size(); next < needed.size(); ++next) {
      Value value = needed[next];
      if (value.getParentBlock() != loop_.getBody() || value == loop_.getInductionVar()) continue;
      if (auto carried = dyn_cast<BlockArgument>(value)) {
        needed.insert(loop_.getTiedLoopYieldedValue(carried)->get());
        continue;
      }
      const WalkResult result = value.getDefiningOp()->walk([&](Operation* op) {
        needed.insert_range(op->getOperands());
        const bool repeats =
            isGlobalLoad(op)
                ? isUnchanging(op)
                : op->getNumRegions() != 0 || (isMemoryEffectFree(op) && !isa<tile::DotOp>(op));
        return repeats ? WalkResult::advance() : WalkResult::interrupt();
      });
      if (result.wasInterrupted())
        return "its addresses depend on a product or on memory that is stored to";
    }
    early_ = needed;
    return {};
  }

  Scalar wrap(Value value) { return {builder_, value}; }
  Scalar i32(int64_t value) {
    return wrap(arith::ConstantOp::create(builder_, builder_.getI32IntegerAttr(value)));
  }

  /// Starts the copies of the iteration that is `distance` after the one at `position`, if there is
  /// one. `state` has its values of `carried_`; the result has those of the next.
  SmallVector<Value> fetch(Value position, int64_t distance, Value slot, ValueRange state) {
    const auto number = [&](int64_t value) {
      return wrap(
          arith::ConstantOp::create(builder_, builder_.getIntegerAttr(position.getType(), value)));
    };
    const Scalar ahead = wrap(loop_.getStep()) * number(distance);
    const Scalar exists = wrap(loop_.getUpperBound()) - wrap(position) > ahead;
    auto branch = scf::IfOp::create(builder_, state.getTypes(), exists, true, true);
    builder_.setInsertionPointToStart(branch.elseBlock());
    scf::YieldOp::create(builder_, state);

    builder_.setInsertionPointToStart(branch.thenBlock());
    IRMapping mapping;
    mapping.map(loop_.getInductionVar(), (wrap(position) + ahead).value());
    mapping.map(carried_, state);
    for (Operation* op : earlyOps_) builder_.clone(*op, mapping);
    for (auto [fill, ring] : llvm::zip(fills_, rings_)) {
      auto load = fill.getValue().getDefiningOp<tile::LoadOp>();
      tile::CopyOp::create(builder_, load.getLoc(), mapping.lookupOrDefault(load.getBase()),
                           mapping.lookupOrDefault(load.getOffsets()),
                           tile::SlotOp::create(builder_, ring, slot),
                           load.getMask() ? mapping.lookupOrDefault(load.getMask()) : Value());
    }
    SmallVector<Value> next;
    for (const BlockArgument carried : carried_)
      next.push_back(mapping.lookupOrDefault(loop_.getTiedLoopYieldedValue(carried)->get()));
    scf::YieldOp::create(builder_, next);
    builder_.setInsertionPointAfter(branch);
    tile::CopyCommitOp::create(builder_);
    return branch.getResults();
  }

  void rewrite() {
    SmallVector<Value> state;
    for (const BlockArgument carried : loop_.getRegionIterArgs()) {
      if (!early_.contains(carried)) continue;
      carried_.push_back(carried);
      state.push_back(loop_.getTiedLoopInit(carried)->get());
    }
    for (Operation& op : llvm::make_early_inc_range(*loop_.getBody())) {
      if (llvm::none_of(op.getResults(), [&](Value result) { return early_.contains(result); }))
        continue;
      const auto isOutside = [&](Value value) { return loop_.isDefinedOutsideOfLoop(value); };
      if (op.getNumRegions() == 0 && !isGlobalLoad(&op) &&
          llvm::all_of(op.getOperands(), isOutside)) {
        op.moveBefore(loop_);
      } else {
        earlyOps_.push_back(&op);
      }
    }
    for (tile::WriteOp fill : fills_) {
      rings_.push_back(tile::AllocOp::create(builder_,
                                             fill.getBuffer().getType().withSlots(stages_),
                                             /*synchronized=*/true));
    }
    for (int64_t stage = 0; stage + 1 < stages_; ++stage)
      state = fetch(loop_.getLowerBound(), stage, i32(stage), state);
    state.push_back(i32(0));

    const ValueRange arguments = carryMore(state);
    const Scalar slot = wrap(arguments.back());
    builder_.setInsertionPointToStart(loop_.getBody());
    tile::CopyWaitOp::create(builder_, stages_ - 2);
    tile::BarrierOp::create(builder_);
    const Scalar last = i32(stages_ - 1);
    const Scalar previous = select(slot == 0, last, slot - 1);
    state = fetch(loop_.getInductionVar(), stages_ - 1, previous, arguments.drop_back());
    state.push_back(select(slot == last, i32(0), slot + 1));
    Operation* yield = loop_.getBody()->getTerminator();
    yield->insertOperands(yield->getNumOperands(), state);
    for (auto [fill, ring] : llvm::zip(fills_, rings_)) {
      Operation* alloc = fill.getBuffer().getDefiningOp();
      Operation* load = fill.getValue().getDefiningOp();
      fill.erase();
      load->erase();
      alloc->replaceAllUsesWith(tile::SlotOp::create(builder_, ring, slot));
      alloc->erase();
    }
    builder_.setInsertionPointAfter(loop_);
    tile::CopyWaitOp::create(builder_, 0);
    tile::BarrierOp::create(builder_);
  }

  /// Gives the loop more variables, which its terminator does not yield yet.
  ValueRange carryMore(ValueRange initial) {
    SmallVector<Value> all(loop_.getInitArgs());
    llvm::append_range(all, initial);
    auto longer = scf::ForOp::create(builder_, loop_.getLowerBound(), loop_.getUpperBound(),
                                     loop_.getStep(), all);
    longer->setDiscardableAttrs(loop_->getDiscardableAttrDictionary());
    longer.getRegion().takeBody(loop_.getRegion());
    for (const Value value : initial)
      longer.getBody()->addArgument(value.getType(), value.getLoc());
    loop_.replaceAllUsesWith(longer.getResults().drop_back(initial.size()));
    loop_.erase();
    loop_ = longer;
    return loop_.getRegionIterArgs().take_back(initial.size());
  }

  scf::ForOp loop_;
  ImplicitLocOpBuilder builder_;
  const GpuTarget& target_;
  int64_t stages_ = 0;
  DenseSet<Value> written_;
  SmallVector<tile::WriteOp> fills_;
  SmallVector<Value> rings_;
  /// The values that addresses depend on; the body's operations and variables among them.
  llvm::SetVector<Value> early_;
  SmallVector<Operation*> earlyOps_;
  SmallVector<BlockArgument> carried_;
};

struct PipelineCopiesPass : NamedPass<PipelineCopiesPass> {
  static constexpr StringLiteral kName = "tile-pipeline-copies";
  static constexpr StringLiteral kSummary = "Copies tiles to shared memory some iterations early";

  explicit PipelineCopiesPass(const GpuTarget& target) : target(target) {}

  void runOnOperation() override {
    SmallVector<scf::ForOp> loops;
    getOperation().walk([&](scf::ForOp loop) { loops.push_back(loop); });
    for (const scf::ForOp loop : loops) LoopPipeliner(loop, target).run();
  }

  GpuTarget target;
};

}  // namespace

std::unique_ptr<Pass> createPipelineCopiesPass(const GpuTarget& target) {
  return std::make_unique<PipelineCopiesPass>(target);
}

}  // namespace heddle::gpu
