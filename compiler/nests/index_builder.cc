#include "compiler/nests/index_builder.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

namespace heddle::graph {

using namespace mlir;

namespace {

/// Variables are numbered as loops open, so this tells how deep a term must be computed.
int innermostVariable(const Term& term) {
  int innermost = 0;
  Expr::of(term).forEachLeaf([&](const Atom& leaf) {
    if (leaf.kind == Atom::Kind::kVariable) innermost = std::max(innermost, leaf.id);
  });
  return innermost;
}

}  // namespace

IndexBuilder::IndexBuilder(MLIRContext* context, Block* entry, unsigned indexBits)
    : ImplicitLocOpBuilder(UnknownLoc::get(context), entry, entry->end()),
      entry_(entry),
      indexType_(IntegerType::get(context, indexBits)),
      variables_(kLane + 1) {}

Expr IndexBuilder::freshVariable(Interval range) {
  variables_.emplace_back();
  return Expr::variable(variables_.size() - 1, range);
}

Expr IndexBuilder::bind(Value value, Interval range) {
  const Expr variable = freshVariable(range);
  variables_.back() = wrap(value).to(indexType_);
  return variable;
}

Scalar IndexBuilder::index(const Expr& expr) {
  return wrap(cached(nullptr, expr, [&]() -> Value {
    if (expr.isConstant()) {
      // Terms may wrap around, as long as their sum does not.
      const APInt bits = APInt(64, expr.constant()).trunc(indexType_.getIntOrFloatBitWidth());
      return arith::ConstantOp::create(*this, getIntegerAttr(indexType_, bits));
    }
    if (expr.constant() != 0) return index(expr - expr.constant()) + expr.constant();
    if (expr.terms().size() > 1) {
      // The innermost term is added last, so that the rest can leave the loop.
      const Expr last = innermostPart(expr);
      const Scalar rest = index(expr - last);
      const auto [a, b] = align(rest, index(last));
      return a + b;
    }
    const Term& term = expr.terms().front();
    Scalar value = atomValue(term.atoms.front());
    for (const AtomRef& atom : llvm::drop_begin(term.atoms)) {
      const auto [a, b] = align(value, atomValue(atom));
      value = a * b;
    }
    return term.coefficient == 1 ? value : value * term.coefficient;
  }));
}

Scalar IndexBuilder::atomValue(const AtomRef& atom) {
  if (atom->kind == Atom::Kind::kVariable) return wrap(variables_[atom->id]);
  if (atom->kind == Atom::Kind::kSymbol) {
    const size_t position = llvm::find(symbols_, Expr::of(atom)) - symbols_.begin();
    if (position == symbols_.size()) {
      const InsertionGuard guard(*this);
      setInsertionPointToStart(entry_);
      symbols_.push_back(Expr::of(atom));
      symbolValues_.push_back(wrap(fetchSymbol(position)).to(indexType_));
    }
    return wrap(symbolValues_[position]);
  }
  return wrap(cached(this, Expr::of(atom), [&]() -> Value {
    if (atom->kind == Atom::Kind::kFloorDiv) return quotient(atom->lhs, atom->rhs);
    const Scalar lhs = index(atom->lhs);
    const auto [a, b] = align(lhs, index(atom->rhs));
    return atom->kind == Atom::Kind::kMin ? minimum(a, b) : maximum(a, b);
  }));
}

Scalar IndexBuilder::quotient(const Expr& dividend, const Expr& divisor) {
  const Scalar whole = index(dividend);
  const auto [value, by] = align(whole, index(max(divisor, 1)));
  if (dividend.range().low >= 0) return value.apply<arith::DivUIOp>(by);
  // For negative x, floor(x / d) is ~(~x / d).
  const Scalar sign = value >> (indexType_.getIntOrFloatBitWidth() - 1);
  return (value ^ sign).apply<arith::DivUIOp>(by) ^ sign;
}

Value IndexBuilder::cached(const void* owner, const Expr& key, function_ref<Value()> compute) {
  if (const auto found = cache_.find({owner, key}); found != cache_.end()) return found->second;
  const Value value = compute();
  if (const auto [entry, added] = cache_.emplace(Key{owner, key}, value); added)
    cacheOrder_.push_back(entry);
  return value;
}

void IndexBuilder::inside(Block* block, function_ref<void()> build) {
  const InsertionGuard guard(*this);
  block->clear();
  setInsertionPointToEnd(block);
  scoped(build);
}

void IndexBuilder::scoped(function_ref<void()> build) {
  const size_t kept = cacheOrder_.size();
  build();
  for (; cacheOrder_.size() > kept; cacheOrder_.pop_back()) cache_.erase(cacheOrder_.back());
}

void IndexBuilder::loop(const Expr& begin, const Expr& end, Values& carried,
                        function_ref<void(const Expr&)> body) {
  if (provablyAtMost(end, begin)) return;
  if (end - begin == 1) return body(begin);
  const Value first = index(begin);
  const Value limit = index(end);
  auto op = scf::ForOp::create(*this, first, limit, index(1).value(), carried);
  inside(op.getBody(), [&] {
    carried.assign(op.getRegionIterArgs().begin(), op.getRegionIterArgs().end());
    body(bind(op.getInductionVar(), {begin.range().low, end.range().high - 1}));
    scf::YieldOp::create(*this, carried);
  });
  carried.assign(op.result_begin(), op.result_end());
}

void IndexBuilder::loop(const Expr& begin, const Expr& end, function_ref<void(const Expr&)> body) {
  Values none;
  loop(begin, end, none, body);
}

void IndexBuilder::loops(ArrayRef<Expr> extents, Values& carried,
                         function_ref<void(ArrayRef<Expr>)> body) {
  if (extents.empty()) return body({});
  loops(extents.drop_back(), carried, [&](ArrayRef<Expr> outer) {
    loop(0, extents.back(), carried, [&](const Expr& inner) {
      Coordinates position(outer);
      position.push_back(inner);
      body(position);
    });
  });
}

void IndexBuilder::loopWhile(Values& carried, function_ref<Value()> condition,
                             function_ref<void()> step) {
  auto op = scf::WhileOp::create(*this, ValueRange(carried).getTypes(), carried, nullptr, nullptr);
  inside(op.getBeforeBody(), [&] {
    carried.assign(op.getBeforeArguments().begin(), op.getBeforeArguments().end());
    const Value goesOn = condition();
    scf::ConditionOp::create(*this, goesOn, carried);
  });
  inside(op.getAfterBody(), [&] {
    carried.assign(op.getAfterArguments().begin(), op.getAfterArguments().end());
    step();
    scf::YieldOp::create(*this, carried);
  });
  carried.assign(op.result_begin(), op.result_end());
}

void IndexBuilder::when(Value condition, function_ref<void()> body) {
  inside(scf::IfOp::create(*this, condition, false).thenBlock(), [&] {
    body();
    scf::YieldOp::create(*this);
  });
}

Expr innermostPart(const Expr& expr) {
  return Expr::of(std::ranges::max(expr.terms(), {}, innermostVariable));
}

}  // namespace heddle::graph
