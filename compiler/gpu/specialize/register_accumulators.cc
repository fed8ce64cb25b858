// Step 3 on sm_90a: starts each product where it stands, and waits for it as late as possible. A
// slot is released only once the products that read it have completed.

#include "compiler/gpu/layout/index_facts.h"
#include "compiler/gpu/specialize/ring.h"
#include "compiler/gpu/specialize/steps.h"

namespace heddle::gpu {

using namespace mlir;
using namespace tile;

namespace {

class WgmmaScheduler {
 public:
  WgmmaScheduler(Block& block, Variables& variables) : block_(block), variables_(variables) {}

  void run() {
    for (Operation& op : llvm::make_early_inc_range(block_.without_terminator())) {
      if (isa<scf::ForOp, scf::IfOp, scf::WhileOp>(op)) {
        complete(inFlight_.size(), &op);
        isStraight_ = false;
        if (isa<scf::WhileOp>(op)) continue;
        for (Region& region : op.getRegions()) {
          if (!region.empty()) WgmmaScheduler(region.front(), variables_).run();
        }
        continue;
      }
      if (isa<WaitOp>(op) && partitionOf(&op) == Partition::kUser)
        waits_.push_back(cast<WaitOp>(op));
      const bool isMma = partitionOf(&op) == Partition::kMma;
      if (isMma && isa<DotOp>(op) && bufferBehind(op.getOperand(1))) {
        start(cast<DotOp>(op));
      } else if (isMma && isa<ArriveOp>(op) && !inFlight_.empty()) {
        inFlight_.back().releases.push_back(cast<ArriveOp>(op));
      } else {
        // The assembler serializes products that are in flight across a plain one.
        complete(isa<DotOp>(op) ? inFlight_.size() : neededBy(op.getOperands()), &op);
      }
    }
    if (canStayInFlight()) return carryAcrossIterations();
    if (!isStraight_ && !inFlight_.empty() && isa<scf::ForOp>(block_.getParentOp()))
      return completeAfterOtherWork();
    complete(inFlight_.size(), block_.getTerminator());
  }

 private:
  struct Product {
    WgmmaOp op;
    SmallVector<ArriveOp> releases;
  };

  /// How many of the oldest products must complete before `values` can be used.
  size_t neededBy(ValueRange values) {
    for (size_t count = inFlight_.size(); count > 0; --count) {
      if (llvm::is_contained(values, inFlight_[count - 1].op.getResult())) return count;
    }
    return 0;
  }

  void start(DotOp dot) {
    // A product may add to one in flight, if nothing else wants that sum.
    const size_t operands = dot.getAccumulator().hasOneUse() ? 2 : 3;
    complete(neededBy(dot->getOperands().take_front(operands)), dot);
    PartitionBuilder builder(dot);
    const Value left = bufferBehind(dot.getA());
    auto product = builder.in<WgmmaOp>(
        Partition::kMma, dot.getType(), left ? left : dot.getA(), bufferBehind(dot.getB()),
        dot.getAccumulator(), isZero(dot.getAccumulator()) ? builder.i1(false) : Value(),
        dot.getUnsignedA(), dot.getUnsignedB(), dot.getFormatsAttr());
    dot.replaceAllUsesWith(product.getResult());
    dot.erase();
    inFlight_.push_back({product, {}});
  }

  static bool isOnlyAddedTo(Value value) {
    auto next = value.hasOneUse() ? dyn_cast<WgmmaOp>(*value.user_begin()) : WgmmaOp();
    return next && next.getAccumulator() == value;
  }

  /// Waits for the oldest `count` products, before `position`.
  void complete(size_t count, Operation* position) {
    if (count == 0) return;
    isStraight_ = false;
    const auto done = MutableArrayRef(inFlight_).take_front(count);
    SmallVector<Value> results;
    for (Product& product : done) {
      if (!isOnlyAddedTo(product.op)) results.push_back(product.op);
    }
    PartitionBuilder builder(position);
    awaitResults(builder, results, std::ssize(inFlight_) - std::ssize(done));
    for (Product& product : done) {
      for (ArriveOp release : product.releases) release->moveBefore(position);
    }
    inFlight_.erase(inFlight_.begin(), inFlight_.begin() + count);
  }

  /// Waits at the end of the block, for products that are meant to run during the work before it.
  void completeAfterOtherWork() {
    Operation* end = block_.getTerminator();
    // The assembler hoists a wait for products far up its basic block. Waiting again for a slot
    // that is still held costs next to nothing, and starts a new block.
    for (WaitOp wait : waits_) {
      const auto isHeld = [&](ArriveOp release) { return release.getIndex() == wait.getIndex(); };
      if (llvm::none_of(inFlight_.back().releases, isHeld)) continue;
      OpBuilder(end).clone(*wait);
      break;
    }
    // The next left operand is rounded after the wait, into the registers of the one in flight.
    SmallVector<Operation*> roundings;
    for (const Value next : end->getOperands()) {
      auto rounding = next.getDefiningOp<arith::TruncFOp>();
      if (rounding && next.hasOneUse() && rounding->getBlock() == &block_)
        roundings.push_back(rounding);
    }
    complete(inFlight_.size(), end);
    for (Operation* rounding : roundings) rounding->moveBefore(end);
  }

  static void awaitResults(PartitionBuilder& builder, ValueRange results, int64_t pending) {
    auto wait = builder.in<WgmmaWaitOp>(Partition::kMma, results, pending);
    for (auto [result, awaited] : llvm::zip_equal(results, wait.getResults()))
      Value(result).replaceAllUsesExcept(awaited, wait);
  }

  /// Whether the products only add to accumulators that the loop carries, from shared memory that
  /// has room for the next iteration's operands too.
  bool canStayInFlight() {
    auto loop = dyn_cast<scf::ForOp>(block_.getParentOp());
    if (!loop || !isStraight_ || inFlight_.empty()) return false;
    return llvm::all_of(inFlight_, [&](Product& product) {
      const auto isDeep = [](ArriveOp release) {
        return release.getBarriers().getType().getCount() > 1;
      };
      if (isTile(product.op.getA().getType()) || !llvm::all_of(product.releases, isDeep) ||
          !product.op->hasOneUse())
        return false;
      if (isOnlyAddedTo(product.op)) return true;
      OpOperand& use = *product.op->use_begin();
      if (use.getOwner() != block_.getTerminator()) return false;
      Value start = product.op;
      while (auto earlier = start.getDefiningOp<WgmmaOp>()) start = earlier.getAccumulator();
      return start == loop.getRegionIterArg(use.getOperandNumber()) && start.hasOneUse();
    });
  }

  /// Each iteration waits for the one before it, and releases that one's slots.
  void carryAcrossIterations() {
    auto loop = cast<scf::ForOp>(block_.getParentOp());
    PartitionBuilder start = PartitionBuilder::atStartOf(loop->getParentOfType<func::FuncOp>());
    PartitionBuilder before(loop);
    PartitionBuilder inside(block_.getTerminator());
    PartitionBuilder after = PartitionBuilder::after(loop);
    SmallVector<Value> results;
    for (auto [next, result] : llvm::zip_equal(loop.getYieldedValues(), loop.getResults())) {
      if (next.getDefiningOp<WgmmaOp>()) results.push_back(result);
    }
    awaitResults(inside, {}, std::ssize(inFlight_));
    awaitResults(after, results, 0);

    const Value none = start.i32(-1);
    for (Product& product : inFlight_) {
      for (ArriveOp release : product.releases) {
        const Variables::Id held = variables_.declare(none);
        variables_.set(before, held, none);
        for (PartitionBuilder* builder : {&inside, &after}) {
          const graph::Scalar slot = builder->wrap(variables_.get(*builder, held));
          builder->in<ArriveOp>(Partition::kMma, release.getBarriers(), slot.value(),
                                (slot >= 0).value(), release.getCluster());
        }
        variables_.set(inside, held, release.getIndex());
        release.erase();
      }
    }
  }

  Block& block_;
  Variables& variables_;
  SmallVector<Product> inFlight_;
  SmallVector<WaitOp> waits_;
  /// No control flow and no wait so far.
  bool isStraight_ = true;
};

}  // namespace

void pipelineRegisterAccumulators(func::FuncOp kernel) {
  Variables variables;
  WgmmaScheduler(kernel.front(), variables).run();
  variables.promote(kernel.front());
  removeDeadCode(kernel);
}

}  // namespace heddle::gpu
