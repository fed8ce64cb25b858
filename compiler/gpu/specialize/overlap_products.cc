// Between steps 1 and 2: turns   for i: { first(i); softmax(i); last(i) }   into
//
//   if any: { first(0); softmax(0); for i > 0: { first(i); last(i - 1); softmax(i) }; last(n - 1) }
//
// so that both products are in flight while the user works on the first one's result.

#include "compiler/gpu/specialize/slice.h"
#include "compiler/gpu/specialize/steps.h"
#include "mlir/Transforms/RegionUtils.h"

namespace heddle::gpu {

using namespace mlir;
using namespace tile;

namespace {

/// What two accumulators and two versions of the left operand may take of a thread's registers.
constexpr int64_t kOverlapRegisters = 200;

class Rotation {
 public:
  explicit Rotation(scf::ForOp loop) : loop_(loop), body_(*loop.getBody()) {}

  bool plan(const GpuTarget& target) {
    SmallVector<DotOp> dots(body_.getOps<DotOp>());
    if (dots.size() < 2 || tripsOf(loop_).value_or(2) < 2 || loop_.getUnsignedCmp() ||
        !llvm::all_of(dots, [](DotOp dot) { return partitionOf(dot) == Partition::kMma; }) ||
        !llvm::all_of(body_.without_terminator(),
                      [](Operation& op) { return wouldOpBeTriviallyDead(&op); }))
      return false;
    DotOp last = dots.pop_back_val();
    first_ = dots.back();
    Slice operand(body_);
    operand.add(last.getA());
    delay(last);
    if (!operand.contains(first_) ||
        llvm::any_of(operand.ops(), [&](Operation* op) { return late_.contains(op); }))
      return false;
    if (target.hasWgmma() &&
        registersOf(last) + registersOf(first_) + 2 * registersOf(last.getA()) > kOverlapRegisters)
      return false;

    // What only the last product needs waits with it, such as its loads.
    for (Operation& op : llvm::reverse(body_.without_terminator())) {
      const auto isLate = [&](Operation* user) {
        return late_.contains(body_.findAncestorOpInBlock(*user));
      };
      if (!operand.contains(&op) && !isa<DotOp>(op) && llvm::all_of(op.getUsers(), isLate))
        late_.insert(&op);
    }
    for (Operation& op : body_) {
      if (late_.contains(&op)) op.walk([&](Operation* part) { findCrossing(part); });
    }
    return !late_.contains(first_) && llvm::all_of(crossing_, [](Value value) {
      return (isTile(value.getType()) || isElement(value.getType())) && !ViewPath::fromLoad(value);
    });
  }

  void apply() {
    PartitionBuilder builder(loop_);
    const graph::Scalar start = builder.wrap(loop_.getLowerBound());
    // Kept even if it is known: the rings and buffers of the peeled ops are found by their block.
    auto guard = scf::IfOp::create(
        builder, loop_.getResultTypes(),
        arith::CmpIOp::create(builder, arith::CmpIPredicate::slt, start, loop_.getUpperBound()),
        /*withElseRegion=*/true);
    builder.setInsertionPointToStart(guard.elseBlock());
    scf::YieldOp::create(builder, loop_.getInitArgs());

    builder.setInsertionPointToStart(guard.thenBlock());
    IRMapping opening = bind(start, loop_.getInitArgs());
    cloneEarly(builder, opening, body_.begin(), body_.end());
    auto steady =
        scf::ForOp::create(builder, start + builder.wrap(loop_.getStep()), loop_.getUpperBound(),
                           loop_.getStep(), carry(opening, loop_.getInitArgs()));
    steady->setDiscardableAttrs(loop_->getDiscardableAttrDictionary());
    scf::YieldOp::create(builder, cloneLate(builder, steady.getResults()));

    builder.setInsertionPointToStart(steady.getBody());
    IRMapping early = bind(steady.getInductionVar(), steady.getRegionIterArgs());
    const Block::iterator middle = std::next(first_->getIterator());
    cloneEarly(builder, early, body_.begin(), middle);
    const SmallVector<Value> late = cloneLate(builder, steady.getRegionIterArgs());
    cloneEarly(builder, early, middle, body_.end());
    scf::YieldOp::create(builder, carry(early, late));

    loop_.replaceAllUsesWith(guard.getResults());
    loop_.erase();
  }

 private:
  int64_t registersOf(Value tile) const {
    const int64_t bytes = elementBytes(tile.getType()) << indexBits(shapeOf(tile.getType()));
    return bytes / (4 * GpuTarget::kWarpThreads * tile::warpsOf(loop_));
  }

  /// Marks `op` late, with all that depends on it in this iteration or a later one.
  void delay(Operation* op) {
    if (!late_.insert(op).second) return;
    for (const Value result : op->getResults()) delayUsers(result);
  }

  void delayUsers(Value value) {
    for (OpOperand& use : value.getUses()) {
      if (use.getOwner() != body_.getTerminator()) {
        delay(body_.findAncestorOpInBlock(*use.getOwner()));
      } else if (const Value argument = loop_.getRegionIterArg(use.getOperandNumber());
                 lateArguments_.insert(argument).second) {
        delayUsers(argument);
      }
    }
  }

  void findCrossing(Operation* op) {
    for (Value operand : op->getOperands()) {
      if (operand.getParentBlock() == &body_ && !lateArguments_.contains(operand) &&
          !late_.contains(operand.getDefiningOp()))
        crossing_.insert(operand);
    }
  }

  IRMapping bind(Value induction, ValueRange carried) {
    IRMapping mapping;
    mapping.map(loop_.getInductionVar(), induction);
    mapping.map(loop_.getRegionIterArgs(), carried.take_front(loop_.getNumResults()));
    return mapping;
  }

  void cloneEarly(OpBuilder& builder, IRMapping& mapping, Block::iterator from,
                  Block::iterator to) {
    for (Operation& op : llvm::make_range(from, to)) {
      if (!late_.contains(&op) && &op != body_.getTerminator()) builder.clone(op, mapping);
    }
  }

  /// Finishes the iteration that left `carried`, and gives what the original loop carries after it.
  SmallVector<Value> cloneLate(OpBuilder& builder, ValueRange carried) {
    IRMapping mapping = bind(loop_.getInductionVar(), carried);
    mapping.map(crossing_, carried.drop_front(loop_.getNumResults()));
    for (Operation& op : body_) {
      if (late_.contains(&op)) builder.clone(op, mapping);
    }
    SmallVector<Value> values(carried.take_front(loop_.getNumResults()));
    for (auto [value, argument, next] :
         llvm::zip_equal(values, loop_.getRegionIterArgs(), loop_.getYieldedValues())) {
      if (lateArguments_.contains(argument)) value = mapping.lookupOrDefault(next);
    }
    return values;
  }

  /// What the new loop carries: the original values, then those that cross to the late ops.
  SmallVector<Value> carry(IRMapping& early, ValueRange late) {
    SmallVector<Value> values(late);
    for (auto [value, argument, next] :
         llvm::zip_equal(values, loop_.getRegionIterArgs(), loop_.getYieldedValues())) {
      if (!lateArguments_.contains(argument)) value = early.lookupOrDefault(next);
    }
    for (const Value value : crossing_) values.push_back(early.lookup(value));
    return values;
  }

  scf::ForOp loop_;
  Block& body_;
  DotOp first_;
  DenseSet<Operation*> late_;
  DenseSet<Value> lateArguments_;
  SetVector<Value> crossing_;
};

}  // namespace

void overlapProducts(func::FuncOp kernel, const GpuTarget& target) {
  kernel.walk([&](scf::ForOp loop) {
    Rotation rotation(loop);
    if (loop->hasAttr(kSpecialize) && loop.getNumResults() > 0 && rotation.plan(target))
      rotation.apply();
  });
}

}  // namespace heddle::gpu
