#include "compiler/jit/lowering.h"
#include "mlir/Dialect/Async/IR/Async.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/SCF/Utils/Utils.h"

namespace heddle::jit {
namespace {

using namespace mlir;

/// Not tied to the number of threads, so that a reduction rounds the same way on every machine.
constexpr int64_t kMostTasks = 64;
/// A task costs about as much as this many scalar operations.
constexpr double kOperationsPerTask = 2000;
constexpr double kUnknown = 1e12;

double tripCount(OpFoldResult low, OpFoldResult high, OpFoldResult step) {
  const std::optional<int64_t> from = getConstantIntValue(low), to = getConstantIntValue(high),
                               by = getConstantIntValue(step);
  if (!from || !to || !by || *by <= 0) return kUnknown;
  return std::ceil(std::max(0.0, static_cast<double>(*to) - *from) / *by);
}

SmallVector<double> tripCounts(LoopLikeOpInterface loop) {
  const auto lows = loop.getLoopLowerBounds(), highs = loop.getLoopUpperBounds(),
             steps = loop.getLoopSteps();
  if (!lows || !highs || !steps) return {kUnknown};
  SmallVector<double> counts;
  for (auto [low, high, step] : llvm::zip(*lows, *highs, *steps)) {
    counts.push_back(tripCount(low, high, step));
  }
  return counts;
}

double operationsIn(Operation* op);

double operationsInBodyOf(Operation* op) {
  double count = 0;
  for (Region& region : op->getRegions()) {
    for (Operation& nested : region.getOps()) count += operationsIn(&nested);
  }
  return std::min(count, kUnknown);
}

double operationsIn(Operation* op) {
  if (isa<CallOpInterface, memref::CopyOp>(op) || isAsync(op)) return kUnknown;
  double count = 1 + operationsInBodyOf(op);
  if (auto loop = dyn_cast<LoopLikeOpInterface>(op)) {
    for (double trips : tripCounts(loop)) count = std::min(count * trips, kUnknown);
  }
  return count;
}

/// Each task starts a reduction from its identity, so one without a known identity cannot be split.
std::optional<SmallVector<TypedAttr>> identitiesOf(scf::ParallelOp loop) {
  SmallVector<TypedAttr> identities;
  for (Region& reduction : loop.getBody()->getTerminator()->getRegions()) {
    Block& body = reduction.front();
    Operation* combiner = &body.front();
    if (!llvm::hasNItems(body, 2) || !body.getArgument(0).getType().isIntOrFloat() ||
        !llvm::all_of(body.getArguments(), [&](Value arg) { return arg.hasOneUse(); }) ||
        body.getTerminator()->getOperand(0).getDefiningOp() != combiner ||
        !isa<arith::AddFOp, arith::AddIOp, arith::MulFOp, arith::MulIOp, arith::AndIOp,
             arith::OrIOp, arith::XOrIOp, arith::MaximumFOp, arith::MinimumFOp, arith::MaxNumFOp,
             arith::MinNumFOp, arith::MaxSIOp, arith::MinSIOp, arith::MaxUIOp, arith::MinUIOp>(
            combiner)) {
      return std::nullopt;
    }
    const std::optional<TypedAttr> identity = arith::getNeutralElement(combiner);
    if (!identity) return std::nullopt;
    identities.push_back(*identity);
  }
  return identities;
}

/// Rewrites one loop as a group of tasks that each run a copy of it over a range of one axis.
class LoopSplitter {
 public:
  LoopSplitter(scf::ParallelOp loop, SmallVector<TypedAttr> identities)
      : loop_(loop), identities_(std::move(identities)), builder_(loop.getLoc(), loop) {
    // The outermost axis that is long enough, which keeps a task's memory together.
    const SmallVector<double> trips = tripCounts(loop);
    const auto* best = llvm::find_if(trips, [](double count) { return count >= kMostTasks / 4.0; });
    axis_ = (best != trips.end() ? best : llvm::max_element(trips)) - trips.begin();
  }

  /// Returns the operation that starts the tasks.
  async::ExecuteOp split() {
    planTasks();
    for (Type type : loop_.getResultTypes()) {
      partials_.push_back(memref::AllocOp::create(builder_, MemRefType::get({kMostTasks}, type)));
    }
    Value group = async::CreateGroupOp::create(builder_, tasks_);
    auto spawn = scf::ForOp::create(builder_, index(0), tasks_, index(1));
    builder_.setInsertionPointToStart(spawn.getBody());
    auto task = async::ExecuteOp::create(builder_, TypeRange(), ValueRange(), ValueRange());
    async::AddToGroupOp::create(builder_, builder_.getIndexType(), task.getToken(), group);
    builder_.setInsertionPointToStart(task.getBody());
    buildTask(spawn.getInductionVar());

    builder_.setInsertionPointAfter(spawn);
    async::AwaitAllOp::create(builder_, group);
    if (!partials_.empty()) loop_->replaceAllUsesWith(combinePartials());
    for (Value partial : partials_) memref::DeallocOp::create(builder_, partial);
    loop_.erase();
    return task;
  }

 private:
  Value index(int64_t value) { return arith::ConstantIndexOp::create(builder_, value); }

  template <typename Op>
  Value apply(Value a, Value b) {
    return builder_.createOrFold<Op>(a, b);
  }

  Value tripsAlong(size_t axis) {
    Value span = apply<arith::SubIOp>(loop_.getUpperBound()[axis], loop_.getLowerBound()[axis]);
    return apply<arith::CeilDivSIOp>(apply<arith::MaxSIOp>(span, index(0)), loop_.getStep()[axis]);
  }

  /// Makes as many tasks as there is work for, in equal chunks.
  void planTasks() {
    Value iterations = index(1);
    for (size_t axis = 0; axis < loop_.getNumLoops(); ++axis) {
      iterations = apply<arith::MulIOp>(iterations, tripsAlong(axis));
    }
    const double iterationsPerTask = std::ceil(kOperationsPerTask / operationsInBodyOf(loop_));
    Value wanted = apply<arith::DivUIOp>(iterations, index(iterationsPerTask));
    wanted = apply<arith::MinUIOp>(apply<arith::MaxUIOp>(wanted, index(1)), index(kMostTasks));
    Value trips = tripsAlong(axis_);
    Value each = apply<arith::MaxSIOp>(apply<arith::CeilDivSIOp>(trips, wanted), index(1));
    tasks_ = apply<arith::CeilDivSIOp>(trips, each);
    stretch_ = apply<arith::MulIOp>(each, loop_.getStep()[axis_]);
  }

  void buildTask(Value number) {
    Value low =
        apply<arith::AddIOp>(loop_.getLowerBound()[axis_], apply<arith::MulIOp>(number, stretch_));
    Value high =
        apply<arith::MinSIOp>(apply<arith::AddIOp>(low, stretch_), loop_.getUpperBound()[axis_]);
    const auto starts = llvm::map_to_vector(identities_, [&](TypedAttr identity) -> Value {
      return arith::ConstantOp::create(builder_, identity);
    });
    auto part = cast<scf::ParallelOp>(builder_.clone(*loop_));
    part.getLowerBoundMutable()[axis_].set(low);
    part.getUpperBoundMutable()[axis_].set(high);
    part.getInitValsMutable().assign(starts);
    for (auto [result, partial] : llvm::zip(part.getResults(), partials_)) {
      memref::StoreOp::create(builder_, result, partial, number);
    }
  }

  ValueRange combinePartials() {
    const auto body = [&](OpBuilder& builder, Location location, Value number, ValueRange sofar) {
      SmallVector<Value> next;
      for (auto [reduction, partial, total] :
           llvm::zip(loop_.getBody()->getTerminator()->getRegions(), partials_, sofar)) {
        IRMapping operands;
        operands.map(reduction.getArgument(0), total);
        operands.map(reduction.getArgument(1),
                     memref::LoadOp::create(builder, location, partial, number));
        next.push_back(builder.clone(reduction.front().front(), operands)->getResult(0));
      }
      scf::YieldOp::create(builder, location, next);
    };
    return scf::ForOp::create(builder_, index(0), tasks_, index(1), loop_.getInitVals(), body)
        .getResults();
  }

  scf::ParallelOp loop_;
  SmallVector<TypedAttr> identities_;
  ImplicitLocOpBuilder builder_;
  size_t axis_;
  Value tasks_;
  Value stretch_;  ///< How far apart two tasks start.
  SmallVector<Value> partials_;
};

}  // namespace

LogicalResult splitParallelLoops(ModuleOp module) {
  SmallVector<async::ExecuteOp> tasks;
  module.walk<WalkOrder::PreOrder>([&](scf::ParallelOp loop) {
    std::optional<SmallVector<TypedAttr>> identities = identitiesOf(loop);
    if (!identities || operationsIn(loop) < 2 * kOperationsPerTask) return WalkResult::advance();
    tasks.push_back(LoopSplitter(loop, std::move(*identities)).split());
    return WalkResult::skip();
  });

  // In a function of its own, the body's assertions and awaits keep the meaning that they had.
  IRRewriter rewriter(module.getContext());
  for (auto [number, task] : llvm::enumerate(tasks)) {
    FailureOr<func::FuncOp> body = outlineSingleBlockRegion(
        rewriter, task.getLoc(), task.getBodyRegion(), fmt::format("heddle.parallel.{}", number));
    if (failed(body)) return task.emitError("cannot outline the body of a parallel loop");
    body->setPrivate();
  }
  return success();
}

}  // namespace heddle::jit
