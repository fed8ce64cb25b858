#include "compiler/batching/batching.h"

#include "compiler/batching/primitives.h"
#include "compiler/batching/variance.h"
#include "compiler/dialects/graph/marks.h"
#include "compiler/dialects/spmd/dialect.h"
#include "compiler/operators/base/derivatives.h"
#include "compiler/operators/base/shapes.h"
#include "llvm/Support/SaveAndRestore.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"

namespace heddle::batching {

using namespace mlir;
using namespace graph;

namespace {

using graph::Builder;
using mlir::Region;
using Values = SmallVector<Value>;

/// Where the examples disagree on a condition, a region runs if any of them takes it, and the
/// others run it on the values of one that does. So they fail no check, stay in no loop and make
/// no NaN for a gradient to meet, unless that one does too.
class Batcher {
 public:
  Batcher(Builder& b, Block& block, const Batch& batch)
      : b_(b), extent_(batch.extent), variance_(block, batch) {}

  /// Builds all of `block` but its terminator.
  Status build(Block& block, ValueRange arguments) {
    mapping_.map(block.getArguments(), arguments);
    for (Operation& op : block.without_terminator()) {
      if (!variance_.isAffected(&op)) {
        b_.clone(op, mapping_);
        // A second copy, as of a loop's condition, would otherwise get no arguments of its own.
        op.walk([&](Block* inner) {
          for (const Value argument : inner->getArguments()) mapping_.erase(argument);
        });
        continue;
      }
      const Location outer = b_.getLoc();
      b_.setLoc(op.getLoc());
      HEDDLE_ASSIGN(const Values results, build(&op));
      b_.setLoc(outer);
      mapping_.map(op.getResults(), results);
    }
    return {};
  }

  Operand operand(Value old) const {
    return {mapping_.lookupOrDefault(old), variance_.isBatched(old)};
  }
  Value batched(Value old) { return withBatch(b_, operand(old), extent_); }

 private:
  Result<Values> build(Operation* op) {
    if (auto primitive = dyn_cast<Primitive>(op)) {
      const auto operands =
          llvm::map_to_vector(op->getOperands(), [&](Value old) { return operand(old); });
      HEDDLE_ASSIGN(const Value result, batchPrimitive(b_, primitive, operands, extent_));
      return Values{result};
    }
    if (variance_.isCollective(op, kCollect) || variance_.isCollective(op, kSpread))
      return collective(op);
    if (variance_.isCollective(op, kUniform)) {
      const auto named = dyn_cast<NameLoc>(op->getLoc());
      return invalidArgument("{} may differ along it",
                             named ? named.getName().str() : "a value that is to have no batch");
    }
    if (auto branch = dyn_cast<scf::IfOp>(op); branch && variance_.isBatched(branch.getCondition()))
      return divergentBranch(branch);
    if (auto loop = dyn_cast<scf::WhileOp>(op);
        loop && variance_.isBatched(loop.getConditionOp().getCondition()))
      return divergentLoop(loop);
    if (isa<CompositeOp, scf::IfOp, scf::WhileOp>(op)) return uniformRegions(op);
    if (isa<ConditionOp>(op)) return Values{b_.reshape(batched(op->getOperand(0)), extent_)};
    if (auto reshard = dyn_cast<spmd::ReshardOp>(op)) {
      Layout layout = reshard.getLayout().getValue();
      layout.dims.emplace(layout.dims.begin());
      return Values{spmd::reshard(b_, batched(reshard.getInput()), layout)};
    }
    if (isFactorization(op)) {
      const Values inputs =
          llvm::map_to_vector(op->getOperands(), [&](Value old) { return batched(old); });
      return Values(shellOf(op, inputs, typesOf(op->getResults()))->getResults());
    }
    if (isa<CheckOp>(op) || op->hasAttr(kIsCapacity)) {
      const Combiner combiner = isa<CheckOp>(op) ? Combiner::Min : Combiner::Max;
      const Value all = b_.reduce(batched(op->getOperand(0)), combiner, 0);
      b_.clone(*op)->setOperand(0, all);
      return Values();
    }
    if (isa<DefineDimOp, RebindOp>(op))
      return unsupported("a shape depends on data that differs among the examples of a batch");
    return unsupported("a batch cannot pass through a kernel, an external call or a model's state");
  }

  /// The new values of `olds`, each with a batch if its counterpart among `targets` has one.
  Result<Values> passedTo(ValueRange targets, ValueRange olds) {
    Values values;
    for (auto [target, old] : llvm::zip_equal(targets, olds)) {
      const bool hasBatch = variance_.isBatched(target);
      if (hasBatch && old.getDefiningOp<RebindOp>())
        return unsupported("a shape changes in a branch or a loop that has a batch");
      values.push_back(hasBatch ? batched(old) : operand(old).value);
    }
    return values;
  }

  SmallVector<Type> typesOf(ValueRange olds) const {
    return llvm::map_to_vector(olds, [&](Value old) {
      return variance_.isBatched(old) ? batchedType(old.getType(), extent_) : old.getType();
    });
  }

  ValueRange enter(Region& region, TypeRange types) {
    return b_.createBlock(&region, {}, types, SmallVector<Location>(types.size(), b_.getLoc()))
        ->getArguments();
  }

  /// An operation with empty regions, and the attributes of `op`.
  Operation* shellOf(Operation* op, ValueRange operands, TypeRange types) {
    OperationState state(op->getLoc(), op->getName(), operands, types,
                         op->getAttrDictionary().getValue());
    for (size_t i = 0; i < op->getNumRegions(); ++i) state.addRegion();
    return static_cast<OpBuilder&>(b_).create(state);
  }

  /// All the examples take the same way through them.
  Result<Values> uniformRegions(Operation* op) {
    const ValueRange entered = op->getRegion(0).getArguments();
    HEDDLE_ASSIGN(
        const Values operands,
        passedTo(isa<scf::IfOp>(op) ? ValueRange(op->getOperands()) : entered, op->getOperands()));
    Operation* copy = shellOf(op, operands, typesOf(op->getResults()));
    const OpBuilder::InsertionGuard guard(b_);
    for (auto [old, region] : llvm::zip_equal(op->getRegions(), copy->getRegions())) {
      if (old.empty()) continue;
      HEDDLE_TRY(build(old.front(), enter(region, typesOf(old.getArguments()))));
      Operation* end = old.front().getTerminator();
      Values targets(op->getResults());
      if (isa<scf::ConditionOp>(end)) {
        targets.insert(targets.begin(), end->getOperand(0));
      } else if (isa<scf::WhileOp>(op)) {
        targets = Values(entered);
      }
      HEDDLE_ASSIGN(const Values passed, passedTo(targets, end->getOperands()));
      b_.clone(*end)->setOperands(passed);
    }
    return Values(copy->getResults());
  }

  Result<Values> collective(Operation* op) {
    if (isDivergent_) {
      return invalidArgument(
          "a collective stands in a branch or a loop whose condition differs along its axis");
    }
    const Operand input = operand(op->getOperand(0));
    const int64_t rank = rankOf(op->getOperand(0));
    if (variance_.isCollective(op, kCollect))
      return Values{moveAxis(b_, withBatch(b_, input, extent_), 0, rank)};
    if (!input.isBatched) return Values{moveAxis(b_, input.value, rank - 1, 0)};
    const Value own = b_.gather(input.value, ops::counting(b_, extent_, 0, rank + 1), rank);
    return Values{ops::withoutAxis(b_, own, rank)};
  }

  Value any(Value flags) { return b_.condition(b_.reduce(flags, Combiner::Max, 0)); }

  /// For each example, one tensor or the other.
  Value choose(Value flags, Value ifTrue, Value ifFalse) {
    return b_.map({ops::laidAlong(b_, flags, 0, rankOf(ifTrue)), ifTrue, ifFalse},
                  [](ArrayRef<Scalar> x) { return select(x[0], x[1], x[2]); });
  }

  /// Builds `region` for the examples that are `active`, of which there is one. Gives its results,
  /// where those that have no batch among `targets` get none.
  Result<Values> buildFor(Value active, Region& region, ValueRange arguments, ValueRange targets) {
    const Value numbers = b_.map(active, b_.iota(extent_, 0),
                                 [](Scalar is, Scalar i) { return select(is, i, i.like(0)); });
    const Value proxy = b_.reduce(numbers, Combiner::Max, 0);
    SetVector<Value> read;
    getUsedValuesDefinedAbove(region, read);
    read.insert_range(region.getArguments());
    mapping_.map(region.getArguments(), arguments);
    const Values before = llvm::map_to_vector(read, [&](Value old) { return operand(old).value; });
    for (auto [old, x] : llvm::zip_equal(read, before)) {
      if (!variance_.isBatched(old) || sizeOf(x) == 0) continue;
      const Value borrowed = b_.gather(x, ops::laidAlong(b_, proxy, 0, rankOf(x)), 0);
      mapping_.map(old, choose(active, x, ops::stopGradient(b_, borrowed)));
    }
    const llvm::SaveAndRestore divergent(isDivergent_, true);
    const Values entered =
        llvm::map_to_vector(region.getArguments(), [&](Value old) { return operand(old).value; });
    HEDDLE_TRY(build(region.front(), entered));
    Result<Values> results = passedTo(targets, region.front().getTerminator()->getOperands());
    mapping_.map(read.getArrayRef(), before);
    return results;
  }

  Result<Values> divergentBranch(scf::IfOp op) {
    const Value flags = operand(op.getCondition()).value;
    const SmallVector<Type> types = typesOf(op.getResults());
    SmallVector<ValueRange> ways;
    for (Region& region : op->getRegions()) {
      if (region.empty()) continue;
      const Value active = ways.empty() ? flags : b_.map(flags, [](Scalar is) { return ~is; });
      auto taken = scf::IfOp::create(b_, types, any(active), false, false);
      const OpBuilder::InsertionGuard guard(b_);
      enter(taken.getThenRegion(), {});
      HEDDLE_ASSIGN(const Values results, buildFor(active, region, {}, op.getResults()));
      scf::YieldOp::create(b_, results);
      enter(taken.getElseRegion(), {});
      scf::YieldOp::create(b_, llvm::map_to_vector(results, [&](Value like) {
                             return ops::zeros(b_, shapeOf(like), elementOf(like));
                           }));
      ways.push_back(taken.getResults());
    }
    return llvm::map_to_vector(llvm::seq(types.size()), [&](size_t i) {
      return choose(flags, ways.front()[i], ways.back()[i]);
    });
  }

  /// Runs until all the examples are done. Those that are keep their values.
  Result<Values> divergentLoop(scf::WhileOp op) {
    const ValueRange carried = op.getBeforeArguments();
    bool bindsSymbols = false;
    op.getBefore().walk([&](DefineDimOp) { bindsSymbols = true; });
    if (bindsSymbols || !llvm::equal(op.getConditionOp().getArgs(), carried))
      return unsupported("a loop whose condition gives values or sizes cannot have a batch");
    const auto goesOn = [&](ValueRange state) -> Result<Value> {
      HEDDLE_TRY(build(*op.getBeforeBody(), state));
      return operand(op.getConditionOp().getCondition()).value;
    };
    const SmallVector<Type> types = typesOf(carried);
    HEDDLE_ASSIGN(const Values initial, passedTo(carried, op.getInits()));
    auto loop = cast<scf::WhileOp>(shellOf(op, initial, types));
    loop->removeAttr(kStacks);
    const OpBuilder::InsertionGuard guard(b_);
    const llvm::SaveAndRestore divergent(isDivergent_, true);

    const ValueRange tested = enter(loop.getBefore(), types);
    HEDDLE_ASSIGN(const Value flags, goesOn(tested));
    scf::ConditionOp::create(b_, any(flags), tested);

    const ValueRange state = enter(loop.getAfter(), types);
    HEDDLE_ASSIGN(const Value active, goesOn(state));
    HEDDLE_ASSIGN(Values next, buildFor(active, op.getAfter(), state, carried));
    for (auto [value, before, old, yielded] :
         llvm::zip_equal(next, state, op.getAfterArguments(), op.getYieldedValues()))
      value = yielded == old ? before : choose(active, value, before);
    scf::YieldOp::create(b_, next);
    return Values(loop.getResults());
  }

  Builder& b_;
  const Expr extent_;
  const Variance variance_;
  IRMapping mapping_;
  bool isDivergent_ = false;
};

}  // namespace

Result<Values> batchBlock(Builder& b, Block& block, ValueRange arguments, const Batch& batch) {
  const ValueRange yielded = block.getTerminator()->getOperands();
  if (batch.extent == 0) {
    return llvm::map_to_vector(yielded, [&](Value old) {
      return ops::zeros(b, shapeOf(batchedType(old.getType(), 0)), elementOf(old));
    });
  }
  Batcher batcher(b, block, batch);
  HEDDLE_TRY(batcher.build(block, arguments));
  return llvm::map_to_vector(yielded, [&](Value old) { return batcher.batched(old); });
}

Status batchFunction(func::FuncOp function, ArrayRef<bool> isBatched, const Expr& extent) {
  mlir::Region body;
  Block& block = body.emplaceBlock();
  for (auto [old, hasBatch] : llvm::zip_equal(function.getArguments(), isBatched))
    block.addArgument(hasBatch ? batchedType(old.getType(), extent) : old.getType(), old.getLoc());
  Builder b(function.getLoc(), function.getContext());
  b.setInsertionPointToEnd(&block);
  HEDDLE_ASSIGN(const Values results,
                batchBlock(b, function.front(), block.getArguments(), {extent, isBatched}));
  func::ReturnOp::create(b, results);
  function.setType(b.getFunctionType(block.getArgumentTypes(), ValueRange(results).getTypes()));
  function.getBody().takeBody(body);
  return {};
}

}  // namespace heddle::batching
