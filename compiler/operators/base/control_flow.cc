#include "compiler/operators/base/control_flow.h"

#include "compiler/constants/constants.h"

namespace heddle::ops {

using namespace mlir;

namespace {

/// A block that belongs to no operation yet, because that one's types depend on what it yields.
struct Draft {
  static Result<Draft> of(Builder& b, ArrayRef<Type> arguments, Body body) {
    Draft draft{std::make_unique<Block>()};
    for (const Type type : arguments) draft.block->addArgument(type, b.getLoc());
    const OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToEnd(draft.block.get());
    HEDDLE_ASSIGN(draft.results, body(draft.block->getArguments()));
    return draft;
  }

  /// Moves the block into `region`, and leaves the builder at its end.
  void attach(Builder& b, Region& region) {
    b.setInsertionPointToEnd(block.get());
    region.push_back(block.release());
  }

  std::unique_ptr<Block> block;
  Values results;
};

Values rebind(Builder& b, ValueRange values, ArrayRef<Type> types) {
  Values bound;
  for (auto [value, type] : llvm::zip_equal(values, types)) {
    bound.push_back(value.getType() == type ? value : graph::RebindOp::create(b, type, value));
  }
  return bound;
}

/// Gives `types` a new symbol wherever `values` have another size, unless it has one from here
/// already: those numbered `firstSymbol` or above. Says whether anything changed.
Result<bool> widen(Context& c, MutableArrayRef<Type> types, ValueRange values, int firstSymbol) {
  if (types.size() != values.size()) {
    return invalidArgument("one path gives {} values, and another {}", types.size(), values.size());
  }
  bool changed = false;
  for (auto [type, value] : llvm::zip_equal(types, values)) {
    Extents shape = shapeOf(type);
    if (cast<ShapedType>(type).getElementType() != elementOf(value) ||
        std::ssize(shape) != rankOf(value)) {
      return unsupported("a value changes its type or its rank: {} on one path, {} on another",
                         toString(shape), toString(shapeOf(value)));
    }
    for (auto [extent, other] : llvm::zip_equal(shape, shapeOf(value))) {
      if (extent == other || extent.asSymbol() >= firstSymbol) continue;
      extent = c.newSymbol();
      changed = true;
    }
    type = graph::tensorType(shape, elementOf(value));
  }
  return changed;
}

Result<Value> onlyFlag(Context& c, Value flags) {
  if (!elementOf(flags).isInteger(1)) return invalidArgument("its condition is not a bool");
  return c.reshape(flags, {});
}

}  // namespace

Result<Values> branch(Context& c, Value flag, Body ifTrue, Body ifFalse) {
  Builder& b = c.b;
  HEDDLE_ASSIGN(flag, onlyFlag(c, flag));
  if (const auto known = graph::symbolicContents(flag); known && known->front().isConstant()) {
    return known->front() != 0 ? ifTrue({}) : ifFalse({});
  }
  HEDDLE_ASSIGN(Draft first, Draft::of(b, {}, ifTrue));
  HEDDLE_ASSIGN(Draft second, Draft::of(b, {}, ifFalse));
  auto types = llvm::to_vector(ValueRange(first.results).getTypes());
  HEDDLE_TRY(widen(c, types, second.results, c.symbolCount()).status());

  auto op = scf::IfOp::create(b, types, b.condition(flag), /*addThenBlock=*/false,
                              /*addElseBlock=*/false);
  const OpBuilder::InsertionGuard guard(b);
  first.attach(b, op.getThenRegion());
  scf::YieldOp::create(b, rebind(b, first.results, types));
  second.attach(b, op.getElseRegion());
  scf::YieldOp::create(b, rebind(b, second.results, types));
  return Values(op.getResults());
}

Result<Values> loop(Context& c, ValueRange initial, Body condition, Body body) {
  Builder& b = c.b;
  auto types = llvm::to_vector(initial.getTypes());
  // Build the body again until the sizes that it changes are all symbols.
  const int firstSymbol = c.symbolCount();
  Draft step;
  for (bool changed = true; changed;) {
    HEDDLE_ASSIGN(step, Draft::of(b, types, body));
    HEDDLE_ASSIGN(changed, widen(c, types, step.results, firstSymbol));
  }
  HEDDLE_ASSIGN(Draft test, Draft::of(b, types, condition));
  if (test.results.size() != 1) return invalidArgument("its condition is not one value");

  auto op = scf::WhileOp::create(b, types, rebind(b, initial, types));
  const OpBuilder::InsertionGuard guard(b);
  test.attach(b, op.getBefore());
  step.attach(b, op.getAfter());
  scf::YieldOp::create(b, rebind(b, step.results, types));
  b.setInsertionPointToEnd(op.getBeforeBody());
  HEDDLE_ASSIGN(const Value flag, onlyFlag(c, test.results[0]));
  scf::ConditionOp::create(b, b.condition(flag), op.getBeforeArguments());
  return Values(op.getResults());
}

}  // namespace heddle::ops
