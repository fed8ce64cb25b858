// Gradients of composites, branches and loops. Each computes its region again beside the gradient.

#include "compiler/autodiff/pullback.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace heddle::autodiff {

using namespace mlir;
using namespace graph;

namespace {

using graph::Builder;

void pullBack(CompositeOp op, Pullback& p) {
  Builder& b = p.b;
  const Value y = op.getResult(0);
  const Value g = p.cotangentOf(y);
  if (op.getName() == kIdentity || op.getName() == kStraightThrough)
    return p.add(op.getOperand(0), p.lookup(y));
  if (op.getName() == kIfPresent) {
    Value isPresent = op.getOperand(1);
    if (const Value also = p.lookup(y).isPresent)
      isPresent = b.map(isPresent, also, std::bit_and<>());
    return p.add(op.getOperand(0), Cotangent{ifPresent(b, g, isPresent), isPresent});
  }
  if (op.getName() == ops::kSoftmax) {
    // Along the last axis. This form needs only the result.
    return p.add(op.getOperand(0), [&] {
      const Value mean = b.reduce(b.map(g, y, std::multiplies<>()), Combiner::Add, rankOf(y) - 1);
      return b.map({y, g, mean}, [](ArrayRef<Scalar> x) { return x[0] * (x[1] - x[2]); });
    });
  }
  p.through(y, op.getInputs(),
            [&](ValueRange inputs) { return cloneBody(b, op.getBody().front(), inputs).front(); });
}

/// A copy of a region, which is impossible if that binds a symbol.
Values recompute(Pullback& p, Block& block, ValueRange arguments) {
  bool bindsSymbols = false;
  block.walk([&](DefineDimOp) { bindsSymbols = true; });
  if (bindsSymbols && p.session.status.ok()) {
    p.session.status = unsupported(
        "a second derivative of a loop inside a branch or loop needs a bound on its iterations");
  }
  return cloneBody(p.b, block, arguments);
}

/// The active values that the regions of `op` take from around it.
Values activeCaptures(Operation* op, const Pullback& p) {
  SetVector<Value> captured;
  op->walk([&](Operation* inner) {
    for (const Value operand : inner->getOperands()) {
      if (inner != op && p.isActive(operand)) captured.insert(operand);
    }
  });
  return captured.takeVector();
}

/// How regions pass on the cotangents of `primals`: each as its value, and whether it is present.
Values asPairs(Builder& b, ArrayRef<Cotangent> cotangents, ValueRange primals) {
  Values pairs;
  for (auto [cotangent, primal] : llvm::zip_equal(cotangents, primals)) {
    const auto [value, isPresent] = spelledOut(b, cotangent, primal);
    pairs.append({value, isPresent});
  }
  return pairs;
}

Cotangents fromPairs(ValueRange pairs) {
  Cotangents cotangents;
  for (size_t i = 0; i < pairs.size(); i += 2) cotangents.push_back({pairs[i], pairs[i + 1]});
  return cotangents;
}

void pullBack(scf::IfOp op, Pullback& p) {
  Builder& b = p.b;
  const Values captured = activeCaptures(op, p);
  SmallVector<Type> types;
  for (const Value value : captured)
    types.append({value.getType(), RankedTensorType::get({}, b.getI1Type())});
  const Cotangents given =
      llvm::map_to_vector(op.getResults(), [&](Value result) { return p.lookup(result); });
  auto branch = scf::IfOp::create(
      b, types, b.condition(op.getCondition().getDefiningOp<ConditionOp>().getValue()), true, true);
  SmallVector<Cotangents> found;
  for (auto [forward, backward] : llvm::zip_equal(op->getRegions(), branch->getRegions())) {
    const OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToEnd(&backward.front());
    const Values results = recompute(p, forward.front(), {});
    found.push_back(Pullback(p.session, captured).run(results, given));
    scf::YieldOp::create(b, asPairs(b, found.back(), captured));
  }
  Cotangents terms = fromPairs(branch.getResults());
  for (auto [value, term, first, second] : llvm::zip_equal(captured, terms, found[0], found[1])) {
    if (first.value && second.value && !first.isPresent && !second.isPresent) term.isPresent = {};
    if (first.value || second.value) p.add(value, term);
  }
}

/// `test` gives the `i1` that `scf` branches on.
ValueRange buildLoop(Builder& b, ValueRange initial, std::optional<int64_t> bound,
                     function_ref<Value(ValueRange)> test, function_ref<Values(ValueRange)> step) {
  const SmallVector<Type> types(initial.getTypes());
  const SmallVector<Location> locations(types.size(), b.getLoc());
  auto loop = scf::WhileOp::create(b, types, initial);
  if (bound) loop->setAttr(kMostIterations, b.getI64IntegerAttr(*bound));
  const OpBuilder::InsertionGuard guard(b);
  const ValueRange tested = b.createBlock(&loop.getBefore(), {}, types, locations)->getArguments();
  scf::ConditionOp::create(b, test(tested), tested);
  scf::YieldOp::create(b,
                       step(b.createBlock(&loop.getAfter(), {}, types, locations)->getArguments()));
  return loop.getResults();
}

/// Runs a loop again to record what it carries, and then steps back through the records. The loop
/// must pass its carried values to its body unchanged.
class LoopPullback {
 public:
  LoopPullback(scf::WhileOp op, Pullback& p)
      : op_(op), p_(p), b_(p.b), carriedCount_(op.getNumResults()) {
    if (auto bound = op->getAttrOfType<IntegerAttr>(kMostIterations)) bound_ = bound.getInt();
    for (const BlockArgument argument : op.getAfterArguments()) {
      const size_t index = argument.getArgNumber();
      if (elementOf(argument).isFloat()) floats_.push_back(index);
      if (op.getYieldOp().getOperand(index) != argument) recorded_.push_back(index);
    }
  }

  void run() {
    const Values captured = activeCaptures(op_, p_);
    // The count of iterations, then one stack for each recorded value.
    const ValueRange record = rerun(capacity());

    Values targets;
    Cotangents given;
    for (const size_t index : floats_) {
      targets.push_back(op_.getInits()[index]);
      given.push_back(p_.lookup(op_.getResult(index)));
    }
    Values initial = {record.front()};
    initial.append(asPairs(b_, given, targets));
    for (const Value value : captured)
      initial.append(asPairs(b_, Cotangent(), widened(b_, zerosLike(b_, value))));
    const ValueRange gradients = buildLoop(
        b_, initial, bound_,
        [&](ValueRange state) {
          return b_.condition(b_.map(state.front(), [](Scalar left) { return left > 0; }));
        },
        [&](ValueRange state) { return stepBack(state, record.drop_front(), captured); });

    targets.append(captured);
    for (auto [target, term] : llvm::zip_equal(targets, fromPairs(gradients.drop_front())))
      p_.add(target, term);
  }

 private:
  /// How many records to make room for. Without a bound, one more run counts the iterations.
  Expr capacity() {
    if (bound_) return std::max<int64_t>(*bound_, 1);
    const Value count = b_.map(rerun(std::nullopt).front(), [](Scalar n) { return maximum(n, 1); });
    DefineDimOp::create(b_, p_.session.nextSymbol, count);
    return Expr::symbol(p_.session.nextSymbol++);
  }

  static Extents stacked(const Expr& depth, Value tensor) {
    Extents shape = shapeOf(tensor);
    shape.insert(shape.begin(), depth);
    return shape;
  }

  /// The loop with a counter and, given a capacity, stacks. Gives only those.
  ValueRange rerun(const std::optional<Expr>& capacity) {
    const ArrayRef<size_t> recorded = capacity ? ArrayRef(recorded_) : ArrayRef<size_t>();
    Values initial(op_.getInits());
    initial.push_back(b_.splat({}, b_.getI32IntegerAttr(0)));
    for (const size_t index : recorded) {
      initial.push_back(
          b_.splat(stacked(*capacity, initial[index]), b_.getZeroAttr(elementOf(initial[index]))));
    }
    const auto test = [&](ValueRange state) {
      return recompute(p_, *op_.getBeforeBody(), state.take_front(carriedCount_)).front();
    };
    const auto step = [&](ValueRange state) {
      const Value counter = state[carriedCount_];
      Values records = {b_.map(counter, [](Scalar n) { return n + 1; })};
      for (auto [index, stack] : llvm::zip_equal(recorded, state.drop_front(carriedCount_ + 1))) {
        records.push_back(
            b_.scatter(stack, b_.reshape(state[index], stacked(1, state[index])), counter, 0));
      }
      Values next = recompute(p_, *op_.getAfterBody(), state.take_front(carriedCount_));
      next.append(records);
      return next;
    };
    const ValueRange results = buildLoop(b_, initial, bound_, test, step).drop_front(carriedCount_);
    if (bound_) {
      CheckOp::create(b_, b_.map(results.front(), [&](Scalar n) { return n <= *bound_; }),
                      fmt::format("a loop ran more than its bound of {} iterations", *bound_));
    }
    return results;
  }

  /// `state` is the iterations left, the carried floats' cotangents, and the captures' sums so far.
  Values stepBack(ValueRange state, ValueRange stacks, const Values& captured) {
    const Value iteration = b_.map(state.front(), [](Scalar left) { return left - 1; });
    Values carried(op_.getInits());
    for (auto [index, stack] : llvm::zip_equal(recorded_, stacks)) {
      const Value at = b_.reshape(iteration, Extents(rankOf(stack), 1));
      carried[index] = b_.reshape(b_.gather(stack, at, 0), shapeOf(carried[index]));
    }
    Values inputs;
    for (const size_t index : floats_)
      inputs.push_back(carried[index] = identity(b_, carried[index]));
    inputs.append(captured);
    // From here on, so that a captured value which is also an initial one counts once in each role.
    Operation* last = &b_.getInsertionBlock()->back();
    const Values results = recompute(p_, *op_.getAfterBody(), carried);
    const Values outputs =
        llvm::map_to_vector(floats_, [&](size_t index) { return results[index]; });
    const Cotangents before = fromPairs(state.drop_front());
    Cotangents found = Pullback(p_.session, inputs)
                           .run(outputs, ArrayRef(before).take_front(floats_.size()), last);
    for (size_t i = floats_.size(); i < found.size(); ++i) {
      if (found[i].value) found[i].value = widened(b_, found[i].value);
      found[i] = sumOf(b_, before[i], found[i]);
    }
    Values next = asPairs(b_, found, inputs);
    next.insert(next.begin(), iteration);
    return next;
  }

  scf::WhileOp op_;
  Pullback& p_;
  Builder& b_;
  size_t carriedCount_;
  std::optional<int64_t> bound_;
  SmallVector<size_t> floats_;    ///< Positions among the carried values.
  SmallVector<size_t> recorded_;  ///< Of those that change.
};

void pullBack(scf::WhileOp op, Pullback& p) { LoopPullback(op, p).run(); }

}  // namespace

void attachRegionRules(MLIRContext& context) {
  attach<CompositeOp, pullBack>(context);
  attach<scf::IfOp, pullBack>(context);
  attach<scf::WhileOp, pullBack>(context);
}

}  // namespace heddle::autodiff
