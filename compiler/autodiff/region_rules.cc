// Gradients of composites, branches and loops. Each computes its region again beside the gradient.

#include "compiler/autodiff/pullback.h"
#include "compiler/operators/base/collectives.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace heddle::autodiff {

using namespace mlir;
using namespace graph;

namespace {

using graph::Builder;

/// A copy of a region, which is impossible if that binds a symbol.
Values recompute(Pullback& p, Block& block, ValueRange arguments) {
  bool bindsSymbols = false;
  block.walk([&](DefineDimOp) { bindsSymbols = true; });
  if (bindsSymbols && p.session.status.ok()) {
    p.session.status = unsupported(
        "a second derivative of a loop inside a branch, a loop or remat needs a bound on its "
        "iterations");
  }
  return cloneBody(p.b, block, arguments);
}

/// Those that follow `last` in its block.
auto operationsAfter(Operation* last) {
  return llvm::make_range(++last->getIterator(), last->getBlock()->end());
}

void pullBackRecomputed(CompositeOp op, Pullback& p) {
  p.throughSeveral(op.getResults(), op.getInputs(), [&](ValueRange inputs) {
    Operation* last = &p.b.getInsertionBlock()->back();
    Values results = recompute(p, op.getBody().front(), inputs);
    const int64_t number = ++p.session.recomputations;
    for (Operation& copy : operationsAfter(last))
      copy.walk([&](Operation* inner) { inner->setLoc(recomputed(inner->getLoc(), number)); });
    return results;
  });
}

void pullBackCustom(CompositeOp op, Pullback& p) {
  Builder& b = p.b;
  const int64_t count = op->getAttrOfType<IntegerAttr>(kBatchedAlike).getInt();
  const ValueRange arguments = op.getInputs().take_front(count);
  // The rule knows nothing of the values that the body takes from around it.
  p.throughSeveral(op.getResults(), op.getInputs().drop_front(count), [&](ValueRange captured) {
    return recompute(p, op.getBody().front(),
                     llvm::to_vector(llvm::concat<Value>(arguments, captured)));
  });
  if (llvm::none_of(arguments, [&](Value x) { return p.isActive(x); })) return;

  Operation* last = &b.getInsertionBlock()->back();
  Values copies = recompute(p, op.getBody().front(), op.getInputs());
  CompositeOp rule;
  for (Operation& copy : operationsAfter(last)) {
    // A residual that stems from a result reads the result itself. That spares computing it again,
    // and a second derivative then takes the rule for it too.
    for (auto [own, result] : llvm::zip_equal(copies, op.getResults())) {
      if (own.getDefiningOp() == &copy) own.replaceAllUsesWith(result);
    }
    if (auto inner = dyn_cast<CompositeOp>(copy); inner && inner.getName() == kPullback)
      rule = inner;
  }
  Values inputs(rule.getInputs());
  Value isPresent = b.splat({}, b.getBoolAttr(false));
  for (auto [input, result] : llvm::zip(inputs, op.getResults())) {
    const Cotangent given = p.lookup(result);
    input = given.value ? given.value : zerosLike(b, result);
    if (!given.value || !isPresent) continue;
    isPresent = given.isPresent ? b.map(isPresent, given.isPresent, std::bit_or<>()) : Value();
  }
  for (auto [x, gradient] :
       llvm::zip_equal(arguments, recompute(p, rule.getBody().front(), inputs)))
    p.add(x, Cotangent{ifPresent(b, gradient, isPresent), isPresent});
}

/// Within a batch, a gradient is that of the sum of all the examples' outputs.
Value transposedCollective(Builder& b, CompositeOp op, Value g) {
  const int64_t axis = op->getAttrOfType<IntegerAttr>(kBatchAxis).getInt();
  const int64_t rank = rankOf(g);
  if (op.getName() == kCollect) {
    const Value all = widened(b, ops::collect(b, axis, g, shapeOf(g).back()));
    return ops::spread(b, axis, ops::withoutAxis(b, b.reduce(all, Combiner::Add, rank), rank));
  }
  const Value positions = b.iota(shapeOf(op.getOperand(0)).back(), 0);
  return b.map({positions, ops::spread(b, axis, positions), ops::withUnitAxis(b, g, rank)},
               [](ArrayRef<Scalar> x) { return select(x[0] == x[1], x[2], x[2].like(0)); });
}

void pullBack(CompositeOp op, Pullback& p) {
  if (op.getName() == kRecompute) return pullBackRecomputed(op, p);
  if (op.getName() == kCustom) return pullBackCustom(op, p);
  Builder& b = p.b;
  const Value y = op.getResult(0);
  const Value g = p.cotangentOf(y);
  if (op.getName() == kQuantized && p.session.status.ok() &&
      llvm::any_of(op.getInputs().drop_front(), [&](Value x) { return p.isActive(x); })) {
    p.session.status = unsupported(
        "a model's quantized operators have no gradient: train only the weights after them");
  }
  if (op.getName() == kCollect || op.getName() == kSpread)
    return p.add(op.getOperand(0), [&] { return transposedCollective(b, op, g); });
  if (op.getName() == kIdentity || op.getName() == kStraightThrough || op.getName() == kQuantized)
    return p.add(op.getOperand(0), p.lookup(y));
  // In a batch the flag may differ by example, and then it only selects.
  if (op.getName() == kIfPresent && rankOf(op.getOperand(1)) == 0) {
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
    if (auto stacks = op->getAttrOfType<DenseI64ArrayAttr>(kStacks)) stacks_ = stacks.asArrayRef();
    for (const BlockArgument argument : op.getAfterArguments()) {
      const size_t index = argument.getArgNumber();
      if (llvm::is_contained(stacks_, index)) continue;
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
    DefineDimOp::create(b_, p_.session.nextSymbol, count)->setAttr(kIsCapacity, b_.getUnitAttr());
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
    SmallVector<int64_t> stacks(stacks_);
    for (const size_t index : recorded) {
      stacks.push_back(std::ssize(initial));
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
    results.front().getDefiningOp()->setAttr(kStacks, b_.getDenseI64ArrayAttr(stacks));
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
    Values outputs = llvm::map_to_vector(floats_, [&](size_t index) { return results[index]; });
    const Cotangents before = fromPairs(state.drop_front());
    Cotangents given(ArrayRef(before).take_front(floats_.size()));
    // What a step has put on a stack is still there when the loop ends.
    for (const int64_t index : stacks_) {
      outputs.push_back(results[index]);
      given.push_back(p_.lookup(op_.getResult(index)));
    }
    Cotangents found = Pullback(p_.session, inputs).run(outputs, given, last);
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
  ArrayRef<int64_t> stacks_;      ///< Positions among the carried values: see kStacks.
  SmallVector<size_t> floats_;    ///< Of the others.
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
