// A loop whose condition compares a counter with a size runs a number of times that the host can
// work out. It then need not wait for the GPU in each iteration.

#include "compiler/constants/constants.h"
#include "compiler/dialects/graph/builder.h"
#include "compiler/dialects/graph/hints.h"
#include "compiler/gpu/kernels/passes.h"
#include "compiler/transforms/named_pass.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"

namespace heddle::gpu {

using namespace mlir;
using namespace graph;

namespace {

/// The scalar behind a value, through reshapes of one element and through the walls of maps.
Value sourceOf(Value value) {
  Operation* op = value.getDefiningOp();
  if (isa_and_nonnull<ReshapeOp, BroadcastOp>(op)) return sourceOf(op->getOperand(0));
  if (auto map = dyn_cast_or_null<MapOp>(op))
    return sourceOf(
        map.getBody().front().back().getOperand(cast<OpResult>(value).getResultNumber()));
  auto map = op == nullptr ? dyn_cast<MapOp>(value.getParentBlock()->getParentOp()) : MapOp();
  return map ? sourceOf(map->getOperand(cast<BlockArgument>(value).getArgNumber())) : value;
}

std::optional<Expr> sizeIn(Value source) {
  if (APInt number; matchPattern(source, m_ConstantInt(&number))) return number.trySExtValue();
  if (!isa<RankedTensorType>(source.getType()) || sizeOf(source) != 1) return std::nullopt;
  const std::optional<Extents> contents = symbolicContents(source);
  return contents ? std::optional(contents->front()) : std::nullopt;
}

/// `start + step * i` in iteration i.
struct Counter {
  Expr start;
  int64_t step = 0;
};

class TripCounter {
 public:
  explicit TripCounter(scf::WhileOp loop) : loop_(loop) {}

  /// For how many iterations a condition holds.
  std::optional<Expr> tripsOf(Value condition) {
    Operation* op = sourceOf(condition).getDefiningOp();
    if (auto compare = dyn_cast_or_null<arith::CmpIOp>(op)) return tripsOf(compare);
    if (!isa_and_nonnull<arith::AndIOp>(op)) return std::nullopt;
    const std::optional<Expr> a = tripsOf(op->getOperand(0));
    const std::optional<Expr> b = tripsOf(op->getOperand(1));
    return a && b ? std::optional(min(*a, *b)) : std::nullopt;
  }

  std::optional<Counter> counterOf(Value value) {
    auto [source, offset] = trace(value);
    auto tested = dyn_cast<BlockArgument>(source);
    if (!tested || tested.getOwner() != loop_.getBeforeBody()) {
      // A size that the loop itself binds could change between iterations.
      const bool isOutside = !loop_->isAncestor(source.getParentRegion()->getParentOp());
      const std::optional<Expr> size = sizeIn(source);
      if (!size || (!isOutside && !isFixed(*size))) return std::nullopt;
      return Counter{*size + offset};
    }
    const std::optional<Expr> start = sizeIn(sourceOf(loop_.getInits()[tested.getArgNumber()]));
    const auto [base, step] = trace(loop_.getYieldOp().getOperand(tested.getArgNumber()));
    if (!start || base != tested || !llvm::isInt<32>(step)) return std::nullopt;
    return Counter{*start + offset, step};
  }

  /// The sizes that every iteration takes from a tensor.
  SmallVector<DefineDimOp> definitions() {
    SmallVector<DefineDimOp> all(loop_.getBefore().getOps<DefineDimOp>());
    llvm::append_range(all, loop_.getAfter().getOps<DefineDimOp>());
    return all;
  }

 private:
  std::optional<Expr> tripsOf(arith::CmpIOp compare) {
    const std::optional<Counter> a = counterOf(compare.getLhs());
    const std::optional<Counter> b = counterOf(compare.getRhs());
    // Beyond 62 bits, the sums below could overflow.
    const unsigned bits = std::min(compare.getLhs().getType().getIntOrFloatBitWidth(), 62U);
    if (!a || !b || bits < 32 || (a->step == 0) == (b->step == 0)) return std::nullopt;
    using enum arith::CmpIPredicate;
    const arith::CmpIPredicate predicate = compare.getPredicate();
    const int64_t closing = a->step - b->step;
    const int64_t sign =
        predicate == slt || predicate == sle || (predicate == ne && closing > 0) ? 1 : -1;
    const Expr gap = (b->start - a->start) * sign + (predicate == sle || predicate == sge ? 1 : 0);
    const int64_t pace = closing * sign;
    const bool ends = predicate == ne
                          ? pace == 1 && provablyAtMost(0, gap)
                          : pace > 0 && llvm::is_contained({slt, sle, sgt, sge}, predicate);
    // The counter goes at most a step, less one, past the gap, and must not wrap around.
    const Counter& moving = a->step != 0 ? *a : *b;
    const Expr last = moving.start + (gap + pace - 1) * (moving.step > 0 ? 1 : -1);
    const auto fits = [&](const Expr& size) {
      return llvm::isIntN(bits, size.range().low) && llvm::isIntN(bits, size.range().high);
    };
    if (!ends || !fits(a->start) || !fits(b->start) || !fits(last)) return std::nullopt;
    return ceilDiv(max(gap, 0), pace);
  }

  /// Whether the entry point's inputs settle it.
  bool isFixed(const Expr& size) {
    const auto inputs = loop_->getParentOfType<FunctionOpInterface>().getArgumentTypes();
    bool isKnown = true;
    size.forEachLeaf([&](const Atom& symbol) {
      isKnown &= llvm::any_of(inputs, [&](Type input) {
        return llvm::is_contained(shapeOf(input), Expr::symbol(symbol.id));
      });
    });
    return isKnown;
  }

  /// `value` as an earlier one plus a constant, as far back as the start of the iteration.
  std::pair<Value, int64_t> trace(Value value) {
    Value source = sourceOf(value);
    const auto shifted = [&](Value earlier, int64_t offset) {
      const auto [base, before] = trace(earlier);
      return std::pair(base, before + offset);
    };
    if (auto passed = dyn_cast<BlockArgument>(source);
        passed && passed.getOwner() == loop_.getAfterBody())
      return trace(loop_.getConditionOp().getArgs()[passed.getArgNumber()]);
    if (const std::optional<Expr> size = sizeIn(source)) {
      for (DefineDimOp definition : definitions()) {
        const Expr offset = *size - Expr::symbol(definition.getSymbol());
        if (offset.isConstant()) return shifted(definition.getValue(), offset.constant());
      }
    }
    Operation* op = source.getDefiningOp();
    if (!isa_and_nonnull<arith::AddIOp, arith::SubIOp>(op) || !loop_->isAncestor(op))
      return {source, 0};
    const bool adds = isa<arith::AddIOp>(op);
    for (const unsigned side : {1, 0}) {
      const std::optional<Expr> term = sizeIn(sourceOf(op->getOperand(side)));
      if (term && term->isConstant() && llvm::isInt<32>(term->constant()) && (adds || side == 1))
        return shifted(op->getOperand(1 - side), adds ? term->constant() : -term->constant());
    }
    return {source, 0};
  }

  scf::WhileOp loop_;
};

struct CountLoopsPass : NamedPass<CountLoopsPass> {
  static constexpr StringRef kName = "gpu-count-loops";
  static constexpr StringRef kSummary = "Have the host count the iterations of loops, where it can";

  void runOnOperation() override {
    getOperation().walk([](scf::WhileOp loop) {
      TripCounter counter(loop);
      auto test = loop.getConditionOp().getCondition().getDefiningOp<ConditionOp>();
      const std::optional<Expr> trips = test ? counter.tripsOf(test.getValue()) : std::nullopt;
      if (!trips) return;
      for (DefineDimOp size : counter.definitions()) {
        const std::optional<Counter> known = counter.counterOf(size.getValue());
        if (known && known->step != 0)
          size->setAttr(kCounter, DimsAttr::get(loop.getContext(), {known->start, known->step}));
      }
      OpBuilder builder(loop.getConditionOp());
      loop.getConditionOp().getConditionMutable().set(
          arith::ConstantIntOp::create(builder, test.getLoc(), 1, 1));
      loop->setAttr(kTrips, DimAttr::get(loop.getContext(), *trips));
      for (Operation& op : llvm::make_early_inc_range(llvm::reverse(*loop.getBeforeBody()))) {
        if (isOpTriviallyDead(&op)) op.erase();
      }
    });
  }
};

}  // namespace

std::unique_ptr<Pass> createCountLoopsPass() { return std::make_unique<CountLoopsPass>(); }

}  // namespace heddle::gpu
