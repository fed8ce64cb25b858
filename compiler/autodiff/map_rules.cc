// Gradients of maps. A map and the maps that only feed it are differentiated as one scalar function
// that computes its intermediate values again, so the forward pass need not store them.

#include <numbers>

#include "compiler/autodiff/pullback.h"
#include "llvm/ADT/TypeSwitch.h"
#include "mlir/IR/IRMapping.h"

namespace heddle::autodiff {

using namespace mlir;
using namespace graph;

namespace {

// Each input's gradient repeats the function, so code grows with the product of these.
constexpr size_t kMaxClusterMaps = 16;
constexpr size_t kMaxClusterInputs = 12;

/// A cotangent, and the condition on which it counts. Elsewhere it may be anything, so that what a
/// selection leaves out adds nothing, whatever its derivatives are.
struct Masked {
  Value value;
  Value mask;  ///< Null if it always counts.

  Scalar resolved(ImplicitLocOpBuilder& b) const {
    const Scalar g(b, value);
    return mask ? select({b, mask}, g, g.like(0)) : g;
  }

  Masked plus(ImplicitLocOpBuilder& b, const Masked& other) const {
    if (!value) return other;
    if (mask == other.mask) return {Scalar(b, value) + Scalar(b, other.value), mask};
    return {resolved(b) + other.resolved(b),
            mask && other.mask ? (Scalar(b, mask) | Scalar(b, other.mask)).value() : Value()};
  }
};

/// For an operation that selects, the condition on which `y` is operand `i`.
std::optional<Scalar> isSelected(Operation* op, ArrayRef<Scalar> x, size_t i, Scalar y) {
  if (isa<arith::SelectOp>(op)) return i == 1 ? x[0] : ~x[0];
  if (isa<arith::MaximumFOp, arith::MinimumFOp>(op)) return x[i] == y;
  return std::nullopt;
}

Scalar partialOfAtan2(Scalar rise, Scalar run, size_t i) {
  // Scaled, so that the squares neither overflow nor vanish.
  const Scalar scale = maximum(rise.apply<math::AbsFOp>(), run.apply<math::AbsFOp>());
  const Scalar u = rise / scale;
  const Scalar v = run / scale;
  return select(scale == 0, scale.like(0), (i == 0 ? v : -u) / (u * u + v * v) / scale);
}

/// What the cotangent `g` of the result `y` adds to that of the float operand `x[i]`, where that
/// is selected. Nothing for an operation that is constant almost everywhere.
Result<std::optional<Scalar>> partial(Operation* op, ArrayRef<Scalar> x, size_t i, Scalar y,
                                      Scalar g) {
  using namespace math;
  using Term = std::optional<Scalar>;
  const Scalar a = x[0];
  const auto sign = [](Scalar v) { return (v > 0).to(v.element()) - (v < 0).to(v.element()); };
  return llvm::TypeSwitch<Operation*, Result<Term>>(op)
      .Case([&](arith::AddFOp) { return g; })
      .Case([&](arith::SubFOp) { return i == 0 ? g : -g; })
      .Case([&](arith::NegFOp) { return -g; })
      .Case([&](arith::MulFOp) { return g * x[1 - i]; })
      .Case([&](arith::DivFOp) { return i == 0 ? g / x[1] : -(g / x[1]) * y; })
      .Case([&](arith::RemFOp) { return i == 0 ? g : g * ((y - a) / x[1]).apply<RoundEvenOp>(); })
      .Case<arith::MaximumFOp, arith::MinimumFOp>([&](auto) {
        return select(x[1 - i] == y, g * 0.5, g);  // A tie shares it.
      })
      .Case([&](arith::SelectOp) { return g; })
      .Case<arith::ExtFOp, arith::TruncFOp>([&](auto) { return g.to(a.element()); })
      .Case<FloorOp, CeilOp, TruncOp, RoundOp, RoundEvenOp>([](auto) { return Term(); })
      .Case([&](AbsFOp) { return g * sign(a); })
      .Case([&](CopySignOp) { return i == 0 ? Term(g * sign(a) * sign(y)) : Term(); })
      .Case([&](SqrtOp) { return g * 0.5 / y; })
      .Case([&](RsqrtOp) { return g * -0.5 * y / a; })
      .Case([&](ExpOp) { return g * y; })
      .Case([&](ExpM1Op) { return g * a.apply<ExpOp>(); })
      .Case([&](LogOp) { return g / a; })
      .Case([&](Log1pOp) { return g / (a + 1); })
      .Case([&](Log2Op) { return g / (a * std::numbers::ln2); })
      .Case([&](Log10Op) { return g / (a * std::numbers::ln10); })
      .Case([&](SinOp) { return g * a.apply<CosOp>(); })
      .Case([&](CosOp) { return -g * a.apply<SinOp>(); })
      .Case([&](TanOp) { return g * (1 + y * y); })
      .Case([&](AsinOp) { return g * ((1 - a) * (1 + a)).apply<RsqrtOp>(); })
      .Case([&](AcosOp) { return -g * ((1 - a) * (1 + a)).apply<RsqrtOp>(); })
      .Case([&](AtanOp) { return g / (1 + a * a); })
      .Case([&](Atan2Op) { return g * partialOfAtan2(a, x[1], i); })
      .Case([&](SinhOp) { return g * a.apply<CoshOp>(); })
      .Case([&](CoshOp) { return g * a.apply<SinhOp>(); })
      .Case([&](TanhOp) { return g * ((1 - y) * (1 + y)); })
      .Case([&](AsinhOp) {
        // Where the 1 no longer counts, the square might overflow.
        const Scalar size = a.apply<AbsFOp>();
        return g * select(size > 0x1p32, 1 / size, (a * a + 1).apply<RsqrtOp>());
      })
      .Case([&](AcoshOp) { return g * ((a - 1).apply<RsqrtOp>() * (a + 1).apply<RsqrtOp>()); })
      .Case([&](AtanhOp) { return g / ((1 - a) * (1 + a)); })
      .Case([&](ErfOp) { return g * (2 * std::numbers::inv_sqrtpi) * (-a * a).apply<ExpOp>(); })
      .Case([&](PowFOp) {
        // The limits at zero, where the formulas would multiply 0 by an infinity.
        if (i == 0) {
          const Scalar base = select((a == 0) & (x[1] == 0), a.like(1), a);
          return g * x[1] * base.apply<PowFOp>(x[1] - 1);
        }
        return g * y * select(a == 0, a.like(1), a).apply<LogOp>();
      })
      .Default([](Operation* other) {
        return unsupported("{} has no gradient", other->getName().getStringRef().str());
      });
}

/// Maps that make up one scalar function.
class Cluster {
 public:
  Cluster(MapOp root, const Pullback& pullback) : root_(root) {
    maps_.insert(root);
    inputs_.insert_range(root.getInputs());
    while (maps_.size() < kMaxClusterMaps && inputs_.size() < kMaxClusterInputs) {
      const auto* next = llvm::find_if(inputs_, [&](Value input) {
        auto map = input.getDefiningOp<MapOp>();
        return map && map->getBlock() == root->getBlock() && pullback.isActive(input) &&
               !pullback.isInput(input) &&
               llvm::all_of(map->getUsers(), [&](Operation* user) { return maps_.contains(user); });
      });
      if (next == inputs_.end()) break;
      Operation* producer = next->getDefiningOp();
      inputs_.erase(next);
      maps_.insert(producer);
      inputs_.insert_range(producer->getOperands());
    }
  }

  ArrayRef<Value> inputs() const { return inputs_.getArrayRef(); }

  /// `elements` has one for each input, then the result and its cotangent.
  Result<Scalar> gradient(ArrayRef<Scalar> elements, size_t wanted, bool isLinear) const {
    ImplicitLocOpBuilder& inner = elements.front().builder();
    IRMapping elementOf;
    for (auto [input, element] : llvm::zip(inputs(), elements))
      elementOf.map(input, element.value());
    // A map joined after all of its users, so the reverse order has producers first.
    SmallVector<Operation*> scalars;
    DenseSet<Value> varies = {elements[wanted].value()};
    for (Operation* map : llvm::reverse(maps_)) {
      Block& body = map->getRegion(0).front();
      for (auto [argument, operand] : llvm::zip_equal(body.getArguments(), map->getOperands()))
        elementOf.map(argument, elementOf.lookup(operand));
      for (Operation& original : body.without_terminator()) {
        Operation* op = inner.clone(original, elementOf);
        if (!op->getResult(0).getType().isFloat() ||
            llvm::none_of(op->getOperands(), [&](Value v) { return varies.contains(v); }))
          continue;
        varies.insert(op->getResult(0));
        scalars.push_back(op);
      }
      elementOf.map(map->getResult(0), elementOf.lookup(body.getTerminator()->getOperand(0)));
    }

    const Value result = elementOf.lookup(root_->getResult(0));
    DenseMap<Value, Masked> cotangents = {{result, {elements.back().value(), {}}}};
    bool mayHavePole = false;
    for (Operation* op : llvm::reverse(scalars)) {
      const auto [g, outerMask] = cotangents.lookup(op->getResult(0));
      if (!g) continue;
      const auto x =
          llvm::map_to_vector(op->getOperands(), [&](Value v) { return Scalar(inner, v); });
      const Scalar y = op->getResult(0) == result ? elements.drop_back().back()
                                                  : Scalar(inner, op->getResult(0));
      for (auto [i, operand] : llvm::enumerate(op->getOperands())) {
        if (!varies.contains(operand)) continue;
        HEDDLE_ASSIGN(const std::optional<Scalar> term, partial(op, x, i, y, {inner, g}));
        if (!term) continue;
        mayHavePole |=
            isa<math::MathDialect>(op->getDialect()) || (isa<arith::DivFOp>(op) && i == 1);
        Value mask = outerMask;
        if (const std::optional<Scalar> own = isSelected(op, x, i, y))
          mask = mask ? Scalar(inner, mask) & *own : *own;
        Masked& sum = cotangents[operand];
        sum = sum.plus(inner, {*term, mask});
      }
    }
    const Masked sum = cotangents.lookup(elements[wanted]);
    if (!sum.value) return elements[wanted].like(0);
    const Scalar term = sum.resolved(inner);
    if (!mayHavePole || isLinear) return term;
    // An element that a slice, a gather or a selection further on leaves out has a cotangent of
    // zero. Other terms stay as they are, since a second derivative passes through them.
    const Scalar isNan = term != term;  // NOLINT(misc-redundant-expression)
    return select((elements.back() == 0) & isNan, term.like(0), term);
  }

 private:
  Operation* root_;
  SetVector<Operation*> maps_;
  SetVector<Value, SmallVector<Value>> inputs_;
};

/// Leaves a gradient with only the operands that it reads, so that it keeps no others alive.
void dropUnused(MapOp map) {
  Block& body = map.getBody().front();
  for (Operation& op : llvm::make_early_inc_range(llvm::reverse(body))) {
    if (isOpTriviallyDead(&op)) op.erase();
  }
  // The last is the cotangent, which stays to give the map its shape.
  for (size_t i = body.getNumArguments() - 1; i-- > 0;) {
    if (!body.getArgument(i).use_empty()) continue;
    body.eraseArgument(i);
    map->eraseOperand(i);
  }
}

void pullBack(MapOp op, Pullback& pullback) {
  const Cluster cluster(op, pullback);
  Values operands(cluster.inputs());
  operands.append({op.getResult(), pullback.cotangentOf(op)});
  for (auto [wanted, input] : llvm::enumerate(cluster.inputs())) {
    pullback.add(input, [&] {
      const Value gradient = pullback.b.map(operands, [&](ArrayRef<Scalar> elements) {
        const Result<Scalar> element =
            cluster.gradient(elements, wanted, pullback.session.isLinear);
        if (pullback.session.status.ok()) pullback.session.status = element.status();
        return element.ok() ? *element : elements[wanted];
      });
      // The builder gives an operand back, or another view of it, if the body only passes that on.
      if (auto map = gradient.getDefiningOp<MapOp>();
          map && map.use_empty() && gradient != operands.back())
        dropUnused(map);
      return gradient;
    });
  }
}

}  // namespace

void attachMapRules(MLIRContext& context) { attach<MapOp, pullBack>(context); }

}  // namespace heddle::autodiff
