#include "compiler/cpu/code_builder.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace heddle::cpu {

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

CodeBuilder::CodeBuilder(Block* entry, Value sizes, const Target& target)
    : ImplicitLocOpBuilder(UnknownLoc::get(sizes.getContext()), entry, entry->end()),
      target_(target),
      entry_(entry),
      sizes_(sizes),
      variables_(kLane + 1) {}

Expr CodeBuilder::freshVariable(Interval range) {
  variables_.emplace_back();
  return Expr::variable(variables_.size() - 1, range);
}

Expr CodeBuilder::bind(Value value, Interval range) {
  const Expr variable = freshVariable(range);
  variables_.back() = wrap(value).to(getI64Type());
  return variable;
}

Scalar CodeBuilder::index(const Expr& expr) {
  return wrap(cached(nullptr, expr, [&]() -> Value {
    if (expr.isConstant()) return constant(getI64IntegerAttr(expr.constant()));
    if (expr.constant() != 0) return index(expr - expr.constant()) + index(expr.constant());
    if (expr.terms().size() > 1) {
      // The innermost term is added last, so that the rest can leave the loop.
      const Expr last = innermostPart(expr);
      const Scalar rest = index(expr - last);
      return rest + index(last);
    }
    const Term& term = expr.terms().front();
    Scalar value = atomValue(term.atoms.front());
    for (const AtomRef& atom : llvm::drop_begin(term.atoms)) value = value * atomValue(atom);
    return term.coefficient == 1 ? value : value * index(term.coefficient);
  }));
}

Scalar CodeBuilder::atomValue(const AtomRef& atom) {
  if (atom->kind == Atom::Kind::kVariable) return wrap(variables_[atom->id]);
  if (atom->kind == Atom::Kind::kSymbol) {
    const size_t position = llvm::find(symbols_, Expr::of(atom)) - symbols_.begin();
    if (position == symbols_.size()) {
      const InsertionGuard guard(*this);
      setInsertionPointToStart(entry_);
      const Value address =
          LLVM::GEPOp::create(*this, sizes_.getType(), getI64Type(), sizes_,
                              ArrayRef<LLVM::GEPArg>{static_cast<int32_t>(position)});
      symbols_.push_back(Expr::of(atom));
      symbolValues_.push_back(LLVM::LoadOp::create(*this, getI64Type(), address));
    }
    return wrap(symbolValues_[position]);
  }
  return wrap(cached(this, Expr::of(atom), [&]() -> Value {
    if (atom->kind == Atom::Kind::kFloorDiv) return quotient(atom->lhs, atom->rhs);
    const Scalar lhs = index(atom->lhs);
    return atom->kind == Atom::Kind::kMin ? minimum(lhs, index(atom->rhs))
                                          : maximum(lhs, index(atom->rhs));
  }));
}

Scalar CodeBuilder::quotient(const Expr& dividend, const Expr& divisor) {
  const Scalar value = index(dividend);
  const Scalar by = index(max(divisor, 1));
  if (dividend.range().low >= 0) return value.apply<arith::DivUIOp>(by);
  // For negative x, floor(x / d) is ~(~x / d).
  const Scalar sign = value >> 63;
  return (value ^ sign).apply<arith::DivUIOp>(by) ^ sign;
}

Value CodeBuilder::cached(const void* owner, const Expr& key, function_ref<Value()> compute) {
  if (const auto found = cache_.find({owner, key}); found != cache_.end()) return found->second;
  const Value value = compute();
  if (const auto [entry, added] = cache_.emplace(Key{owner, key}, value); added)
    cacheOrder_.push_back(entry);
  return value;
}

void CodeBuilder::inside(Block* block, function_ref<void()> build) {
  const InsertionGuard guard(*this);
  const size_t kept = cacheOrder_.size();
  block->clear();
  setInsertionPointToEnd(block);
  build();
  for (; cacheOrder_.size() > kept; cacheOrder_.pop_back()) cache_.erase(cacheOrder_.back());
}

void CodeBuilder::loop(const Expr& begin, const Expr& end, Values& carried,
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

void CodeBuilder::loop(const Expr& begin, const Expr& end, function_ref<void(const Expr&)> body) {
  Values none;
  loop(begin, end, none, body);
}

void CodeBuilder::loops(ArrayRef<Expr> extents, Values& carried,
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

void CodeBuilder::loopWhile(Values& carried, function_ref<Value()> condition,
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

void CodeBuilder::when(Value condition, function_ref<void()> body) {
  inside(scf::IfOp::create(*this, condition, false).thenBlock(), [&] {
    body();
    scf::YieldOp::create(*this);
  });
}

Scalar CodeBuilder::constant(TypedAttr element, int64_t lanes) {
  if (lanes > 1)
    element =
        DenseElementsAttr::get(VectorType::get({lanes}, element.getType()), Attribute(element));
  return wrap(arith::ConstantOp::create(*this, element));
}

Scalar CodeBuilder::spread(Value value, int64_t lanes) {
  if (laneCount(value) == lanes) return wrap(value);
  if (auto known = value.getDefiningOp<arith::ConstantOp>())
    return constant(known.getValue(), lanes);
  return wrap(cached(value.getAsOpaquePointer(), lanes, [&]() -> Value {
    return vector::BroadcastOp::create(*this, VectorType::get({lanes}, value.getType()), value);
  }));
}

Scalar CodeBuilder::extract(Value value, int64_t lane) {
  return wrap(laneCount(value) == 1 ? value : vector::ExtractOp::create(*this, value, lane));
}

Scalar CodeBuilder::shuffle(Value a, Value b, ArrayRef<int64_t> lanes) {
  return wrap(vector::ShuffleOp::create(*this, a, b, lanes));
}

Scalar CodeBuilder::takeLanes(Value value, int64_t first, int64_t count) {
  if (count == laneCount(value)) return wrap(value);
  if (count == 1) return extract(value, first);
  return shuffle(value, value, llvm::to_vector(llvm::seq(first, first + count)));
}

Scalar CodeBuilder::intrinsic(StringRef name, Type result, ValueRange operands) {
  return wrap(
      LLVM::CallIntrinsicOp::create(*this, result, getStringAttr(name), operands).getResult(0));
}

Expr innermostPart(const Expr& expr) {
  return Expr::of(std::ranges::max(expr.terms(), {}, innermostVariable));
}

int64_t laneCount(Value value) {
  auto vector = dyn_cast<VectorType>(value.getType());
  return vector ? vector.getNumElements() : 1;
}

Scalar multiplyAdd(Scalar a, Scalar b, Scalar c) {
  return a.isFloat() ? a.apply<LLVM::FMulAddOp>(b, c) : a * b + c;
}

}  // namespace heddle::cpu
