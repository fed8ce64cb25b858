#include "compiler/flat/transforms.h"

#include "compiler/autodiff/differentiate.h"
#include "compiler/batching/batching.h"
#include "compiler/dialects/graph/marks.h"
#include "compiler/operators/base/shapes.h"
#include "llvm/ADT/ScopeExit.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Transforms/RegionUtils.h"

namespace heddle::flat {

using namespace mlir;

namespace {

using graph::CompositeOp;
using graph::elementOf;
using graph::shapeOf;
using Values = SmallVector<Value>;

Values argumentsOf(graph::Builder& b, mlir::Region& region, TypeRange types) {
  const SmallVector<Location> locations(types.size(), b.getLoc());
  return Values(b.createBlock(&region, {}, types, locations)->getArguments());
}

/// What the body takes from around it becomes further inputs.
Values asComposite(graph::Builder& b, CompositeOp draft, StringRef name) {
  // MLIR's makeRegionIsolatedFromAbove misses the uses in nested regions.
  mlir::Region& body = draft.getBody();
  SetVector<Value> captured;
  getUsedValuesDefinedAbove(body, captured);
  Values inputs(draft.getInputs());
  for (const Value value : captured) {
    replaceAllUsesInRegionWith(value, body.addArgument(value.getType(), value.getLoc()), body);
    inputs.push_back(value);
  }
  auto op = CompositeOp::create(b, draft.getBody().front().getTerminator()->getOperandTypes(),
                                inputs, name);
  op.getBody().takeBody(draft.getBody());
  if (name != autodiff::kRecompute)
    op->setAttr(graph::kBatchedAlike, b.getI64IntegerAttr(draft.getNumOperands()));
  return op.getResults();
}

/// The loop carries the draft's inputs, a count of the steps, and a stack for each further result.
Values asLoop(graph::Builder& b, CompositeOp draft, const Expr& length, bool isReversed) {
  Block& body = draft.getBody().front();
  const size_t count = draft.getNumOperands();
  Values stacks;
  for (const Value item : body.getTerminator()->getOperands().drop_front(count))
    stacks.push_back(ops::zeros(b, ops::joined({length, shapeOf(item)}), elementOf(item)));
  Values initial(draft.getInputs());
  initial.append(stacks);
  if (length == 0) return initial;

  const auto positions = llvm::to_vector(llvm::seq<int64_t>(count, initial.size()));
  initial.push_back(b.splat({}, b.getI32IntegerAttr(0)));
  const SmallVector<mlir::Type> types(ValueRange(initial).getTypes());
  auto loop = scf::WhileOp::create(b, types, initial);
  loop->setAttr(graph::kStacks, b.getDenseI64ArrayAttr(positions));
  if (length.isConstant())
    loop->setAttr(autodiff::kMostIterations, b.getI64IntegerAttr(length.constant()));
  const OpBuilder::InsertionGuard guard(b);
  const Values tested = argumentsOf(b, loop.getBefore(), types);
  scf::ConditionOp::create(
      b, b.condition(b.map(tested.back(), ops::sizeValue(b, length), std::less<>())), tested);

  const Values state = argumentsOf(b, loop.getAfter(), types);
  Values arguments(ArrayRef(state).take_front(count));
  arguments.push_back(isReversed
                          ? b.map(ops::sizeValue(b, length - 1), state.back(), std::minus<>())
                          : state.back());
  Values next = autodiff::cloneBody(b, body, arguments);
  for (const int64_t i : positions)
    next[i] = b.scatter(state[i], ops::withUnitAxis(b, next[i], 0), arguments.back(), 0);
  next.push_back(b.map(state.back(), [](graph::Scalar steps) { return steps + 1; }));
  scf::YieldOp::create(b, next);
  return Values(loop.getResults().drop_back());
}

}  // namespace

// A composite holds the region until its results are known.
Values beginTransform(graph::Builder& b, ValueRange operands, TypeRange types) {
  return argumentsOf(b, CompositeOp::create(b, TypeRange(), operands, "draft").getBody(), types);
}

Result<Values> endTransform(graph::Builder& b, const Node& opener, ValueRange results) {
  auto draft = cast<CompositeOp>(graph::YieldOp::create(b, results)->getParentOp());
  b.setInsertionPointAfter(draft);
  const llvm::scope_exit erase([&] { draft.erase(); });
  const int64_t detail = opener.lists[0][1];
  const Expr& extent = opener.sizes[0][0];
  switch (static_cast<Transform>(opener.lists[0][0])) {
    case Transform::kBatch:
      return batching::batchBlock(
          b, draft.getBody().front(), draft.getInputs(),
          {extent, SmallVector<bool>(draft.getNumOperands(), true), detail});
    case Transform::kScan:
      return asLoop(b, draft, extent, detail != 0);
    case Transform::kRecompute:
      return asComposite(b, draft, autodiff::kRecompute);
    case Transform::kCustom:
      return asComposite(b, draft, autodiff::kCustom);
    case Transform::kPullback:
      return asComposite(b, draft, autodiff::kPullback);
  }
  llvm_unreachable("the builder has checked the kind");
}

}  // namespace heddle::flat
