// Finds softmax(f(Q K)) V among primitives, however its arithmetic is spread over maps.

#include "compiler/constants/constants.h"
#include "compiler/dialects/graph/builder.h"
#include "compiler/transforms/named_pass.h"
#include "compiler/transforms/outline.h"
#include "compiler/transforms/passes.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"

namespace heddle::graph {

using namespace mlir;

namespace {

constexpr int kMaxLogitDepth = 8;

/// Looks through the views that keep every row as it is, or repeat its only element.
Value sameRows(Value tensor) {
  while (isa_and_nonnull<ReshapeOp, BroadcastOp>(tensor.getDefiningOp())) {
    const Value input = tensor.getDefiningOp()->getOperand(0);
    const Extents from = shapeOf(input);
    const Extents to = shapeOf(tensor);
    const bool keepsRows = !from.empty() && !to.empty() &&
                           (tensor.getDefiningOp<ReshapeOp>()
                                ? from.back() == to.back()
                                : ArrayRef(from).drop_back() == ArrayRef(to).drop_back());
    if (!keepsRows) break;
    tensor = input;
  }
  return tensor;
}

/// The tensor whose element `scalar` is, if it is a map's argument.
Value tensorOf(Value scalar) {
  auto argument = dyn_cast<BlockArgument>(scalar);
  if (!argument) return {};
  return sameRows(argument.getOwner()->getParentOp()->getOperand(argument.getArgNumber()));
}

/// The scalar operation that gives `value`, or its elements, if it is an `Op`.
template <typename Op>
Op computedBy(Value value) {
  while (value) {
    if (isa<TensorType>(value.getType())) {
      auto map = sameRows(value).getDefiningOp<MapOp>();
      if (!map) break;
      value = map.getBody().front().getTerminator()->getOperand(0);
    }
    if (!isa<BlockArgument>(value)) return value.getDefiningOp<Op>();
    value = tensorOf(value);
  }
  return {};
}

/// Whether `scalar` combines a row of `tensor`.
bool combinesRow(Value scalar, Combiner combiner, Value tensor) {
  const Value statistic = tensorOf(scalar);
  auto reduce = statistic ? statistic.getDefiningOp<ReduceOp>() : ReduceOp();
  return reduce && reduce.getCombiner() == combiner &&
         reduce.getAxes() == ArrayRef(rankOf(statistic) - 1) &&
         sameRows(reduce.getInput()) == tensor;
}

/// The tensor that `weights` divides by its rows' sums.
Value normalized(Value weights) {
  const auto check = [](Value numerator, Value sum) {
    const Value tensor = tensorOf(numerator);
    return tensor && combinesRow(sum, Combiner::Add, tensor) ? tensor : Value();
  };
  if (auto quotient = computedBy<arith::DivFOp>(weights))
    return check(quotient.getLhs(), quotient.getRhs());
  auto scaling = computedBy<arith::MulFOp>(weights);
  for (int side = 0; scaling && side < 2; ++side) {
    auto inverse = computedBy<arith::DivFOp>(scaling->getOperand(side));
    if (inverse && matchPattern(inverse.getLhs(), m_OneFloat()))
      return check(scaling->getOperand(1 - side), inverse.getRhs());
  }
  return {};
}

struct Softmax {
  Value logits;
  double beta = 1;
};

std::optional<Softmax> matchSoftmax(Value weights) {
  auto exp = computedBy<math::ExpOp>(normalized(weights));
  if (!exp) return std::nullopt;
  Softmax softmax;
  Value exponent = exp.getOperand();
  if (auto scaling = computedBy<arith::MulFOp>(exponent)) {
    APFloat beta(0.0);
    if (!matchPattern(scaling.getRhs(), m_ConstantFloat(&beta))) return std::nullopt;
    softmax.beta = beta.convertToDouble();
    exponent = scaling.getLhs();
  }
  auto difference = computedBy<arith::SubFOp>(exponent);
  if (!difference || !std::isnormal(softmax.beta) || softmax.beta < 0) return std::nullopt;
  softmax.logits = tensorOf(difference.getLhs());
  if (!softmax.logits || !combinesRow(difference.getRhs(), Combiner::Max, softmax.logits) ||
      shapeOf(softmax.logits).back() != shapeOf(weights).back())
    return std::nullopt;
  return softmax;
}

/// The maps between a product and the logits, and what else those read.
class LogitFunction {
 public:
  LogitFunction(Value logits, Extents shape) : logits_(logits), shape_(std::move(shape)) {
    reaches(logits, 0);
  }

  ContractOp scores() const { return scores_; }

  SmallVector<Value> extras(graph::Builder& builder) const {
    return llvm::map_to_vector(others(),
                               [&](Value extra) { return builder.reshape(extra, shape_); });
  }

  void build(OpBuilder builder, Region& region) const {
    Block* body = builder.createBlock(&region);
    IRMapping elements;
    const auto take = [&](Value tensor) {
      elements.map(tensor, body->addArgument(elementOf(tensor), tensor.getLoc()));
    };
    take(scores()->getResult(0));
    llvm::for_each(others(), take);
    for (MapOp map : maps_) {
      Block& source = map.getBody().front();
      for (auto [argument, operand] : llvm::zip_equal(source.getArguments(), map.getInputs()))
        elements.map(argument, elements.lookup(isOnPath(operand) ? sameRows(operand) : operand));
      for (Operation& op : source.without_terminator()) builder.clone(op, elements);
      elements.map(map.getResult(), elements.lookup(source.getTerminator()->getOperand(0)));
    }
    YieldOp::create(builder, logits_.getLoc(), elements.lookup(logits_));
  }

 private:
  bool isOnPath(Value tensor) const {
    Operation* op = sameRows(tensor).getDefiningOp();
    return op != nullptr && (op == scores_ || maps_.contains(dyn_cast<MapOp>(op)));
  }

  SetVector<Value> others() const {
    SetVector<Value> found;
    for (MapOp map : maps_) {
      for (const Value operand : map.getInputs()) {
        if (!isOnPath(operand)) found.insert(operand);
      }
    }
    return found;
  }

  bool reaches(Value tensor, int depth) {
    if (isOnPath(tensor)) return true;
    tensor = sameRows(tensor);
    const Extents shape = shapeOf(tensor);
    if (shape.empty() || shape.back() != shape_.back() || product(shape) != product(shape_))
      return false;
    if (!scores_ && tensor.getDefiningOp<ContractOp>()) {
      scores_ = tensor.getDefiningOp<ContractOp>();
      return true;
    }
    auto map = tensor.getDefiningOp<MapOp>();
    if (!map || depth == kMaxLogitDepth) return false;
    bool found = false;
    for (const Value operand : map.getInputs()) found |= reaches(operand, depth + 1);
    if (found) maps_.insert(map);
    return found;
  }

  Value logits_;
  Extents shape_;
  ContractOp scores_;
  SetVector<MapOp> maps_;  ///< Producers first.
};

/// A gradient reads the weights too, and they must then be stored anyway.
bool hasOneReader(Value weights) {
  for (; weights.hasOneUse(); weights = weights.getDefiningOp()->getOperand(0)) {
    if (weights == sameRows(weights)) return true;
  }
  return false;
}

/// The tensor that `weights` is with zeros for its NaNs, which is how PyTorch exports a softmax
/// whose row may be all masked. Null if it is none such, or has other readers.
Value beforeZeroingNans(Value weights) {
  auto choice = computedBy<arith::SelectOp>(weights);
  if (!choice || !matchPattern(choice.getTrueValue(), m_PosZeroFloat())) return {};
  const Value plain = tensorOf(choice.getFalseValue());
  auto test = computedBy<arith::CmpFOp>(choice.getCondition());
  const bool isNanTest =
      test && test.getPredicate() == arith::CmpFPredicate::UNE && test.getLhs() == test.getRhs();
  return plain && isNanTest && tensorOf(test.getLhs()) == plain &&
                 plain.getType() == weights.getType() && llvm::hasNItems(plain.getUses(), 2)
             ? plain
             : Value();
}

/// A softmax's row is all NaN or has none. So where the values are finite, a NaN in `mixed` comes
/// from a row that is to count as zeros.
Value zeroNanRows(Builder& builder, Value mixed, Value values) {
  const Value products = builder.map(values, [](Scalar x) { return x * 0; });
  return builder.map(mixed, builder.reduce(products, Combiner::Add, rankOf(values) - 2),
                     [](Scalar x, Scalar zero) {
                       return select(x == x, x, zero);
                     });  // NOLINT(misc-redundant-expression)
}

/// Moves a constant factor from the keys to the queries. Keys are often a cache, or repeated for
/// several heads, and are then read where they lie.
void scaleQueriesOnly(Builder& builder, Value& queries, Value& keys) {
  auto map = keys.getDefiningOp<MapOp>();
  if (!map || map.getNumOperands() != 1 || !map.getOperand(0).getDefiningOp<View>()) return;
  auto scaling =
      map.getBody().front().getTerminator()->getOperand(0).getDefiningOp<arith::MulFOp>();
  APFloat factor(0.0);
  if (!scaling || !isa<BlockArgument>(scaling.getLhs()) ||
      !matchPattern(scaling.getRhs(), m_ConstantFloat(&factor)))
    return;
  const double number = factor.convertToDouble();
  // A larger one could make the queries overflow.
  if (!(number > 0x1p-10 && number <= 1)) return;
  keys = map.getOperand(0);
  queries = builder.map(queries, [&](Scalar x) { return x * number; });
}

void rewrite(ContractOp op, const AttentionLimits& limits) {
  const auto isHeadWidth = [&](const Expr& width) {
    return width.isConstant() && width.constant() > 0 && width.constant() <= limits.maxWidth;
  };
  const Type element = elementOf(op);
  const Extents left = shapeOf(op.getLhs());
  const Extents batch(ArrayRef<Expr>(shapeOf(op.getRhs())).drop_back(2));
  const auto batched = [&](const Expr& rows, const Expr& columns) {
    Extents shape = batch;
    shape.append({rows, columns});
    return shape;
  };
  const auto rowsOf = [](ContractOp of) {
    return product(
        ArrayRef<Expr>(shapeOf(of.getLhs())).drop_front(rankOf(of.getRhs()) - 2).drop_back());
  };
  const Expr rows = rowsOf(op);
  const Expr features = shapeOf(op.getType()).back();
  if (!element.isFloat() || element.isF64() || !isHeadWidth(features) ||
      likelySize(rows) < limits.minQueries || likelySize(left.back()) < limits.minKeys)
    return;
  const Value withNans = beforeZeroingNans(op.getLhs());
  const std::optional<Softmax> softmax = matchSoftmax(withNans ? withNans : op.getLhs());
  if (!softmax || !hasOneReader(op.getLhs())) return;
  const LogitFunction logit(softmax->logits, batched(rows, left.back()));
  ContractOp scores = logit.scores();
  if (!scores || !elementOf(scores).isFloat() || elementOf(scores).isF64() ||
      !isHeadWidth(shapeOf(scores.getLhs()).back()) || rowsOf(scores) != rows ||
      ConstantAnalysis().isKnown(op))
    return;

  Builder builder(
      FusedLoc::get(op.getContext(), {scores.getLoc(), softmax->logits.getLoc(), op.getLoc()}), op);
  const Expr depth = shapeOf(scores.getLhs()).back();
  auto order = llvm::to_vector(llvm::seq(std::ssize(batch) + 2));
  std::swap(order.end()[-2], order.back());
  Value queries = scores.getLhs(), keys = scores.getRhs();
  scaleQueriesOnly(builder, queries, keys);
  queries = builder.reshape(queries, batched(rows, depth));
  keys = builder.transpose(builder.reshape(keys, batched(depth, left.back())), order);
  auto attention = AttentionOp::create(builder, tensorType(batched(rows, features), element),
                                       queries, keys, op.getRhs(), logit.extras(builder), Value(),
                                       builder.getF64FloatAttr(softmax->beta), nullptr);
  logit.build(builder, attention.getBody());
  const Value mixed =
      withNans ? zeroNanRows(builder, attention, op.getRhs()) : attention.getResult();
  op.replaceAllUsesWith(builder.reshape(mixed, shapeOf(op.getType())));
  op.erase();
}

struct FindAttentionPass : NamedPass<FindAttentionPass> {
  static constexpr StringRef kName = "graph-find-attention";
  static constexpr StringRef kSummary = "Join a product, a softmax and a second product";

  explicit FindAttentionPass(const AttentionLimits& limits) : limits(limits) {}

  void runOnOperation() override {
    getOperation().walk([&](ContractOp op) { rewrite(op, limits); });
    for (Block* block : programBlocks(getOperation())) eraseDeadOps(*block);
  }

  AttentionLimits limits;
};

}  // namespace

std::unique_ptr<Pass> createFindAttentionPass(const AttentionLimits& limits) {
  return std::make_unique<FindAttentionPass>(limits);
}

}  // namespace heddle::graph
