// Follows shape arithmetic that a model does on tensors.

#include "compiler/constants/constants.h"
#include "compiler/constants/post_order.h"
#include "compiler/dialects/graph/limits.h"
#include "llvm/ADT/TypeSwitch.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

namespace heddle::graph {

using namespace mlir;

namespace {

using Contents = std::optional<Extents>;

constexpr int64_t kMaxElements = 4096;
// Repeated products could otherwise grow an expression without bound.
constexpr size_t kMaxTerms = 32;

bool isUnwieldy(const Expr& expr) { return expr.terms().size() > kMaxTerms || isTooLong(expr); }

/// Arithmetic on these might overflow. Exporters write INT64_MAX for "to the end".
bool isHuge(const Expr& expr) {
  const auto exceeds = [](int64_t x) { return x > kMaxDimension + 1 || x < -kMaxDimension - 1; };
  return exceeds(expr.constant()) ||
         llvm::any_of(expr.terms(), [&](const auto& term) { return exceeds(term.coefficient); });
}

bool isSmallInteger(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  return type && type.hasStaticShape() && type.getElementType().isInteger() &&
         type.getNumElements() <= kMaxElements;
}

std::optional<Expr> compare(arith::CmpIPredicate predicate, const Expr& a, const Expr& b) {
  using enum arith::CmpIPredicate;
  if (predicate == slt) return isLess(a, b);
  if (predicate == sle) return isLess(a, b + 1);
  if (predicate == ne) return isLess(a, b) + isLess(b, a);
  if (predicate == eq) return 1 - isLess(a, b) - isLess(b, a);
  return std::nullopt;
}

/// What a scalar operation gives, with `i1` as 0 or 1.
std::optional<Expr> apply(Operation* op, ArrayRef<Expr> x) {
  using Result = std::optional<Expr>;
  const Type type = op->getResult(0).getType();
  if (!type.isInteger()) return std::nullopt;
  const bool isFlag = type.isInteger(1);
  const auto onlyIf = [](bool condition, const Expr& value) {
    return condition ? Result(value) : std::nullopt;
  };
  // Narrow arithmetic may wrap, while sizes fit 32 bits.
  if (!isFlag && type.getIntOrFloatBitWidth() < 32) return std::nullopt;
  const auto quotient = [&] {
    return floorDiv(max(x[0], 0), x[1]) - floorDiv(max(-x[0], 0), x[1]);
  };
  return llvm::TypeSwitch<Operation*, Result>(op)
      .Case([&](arith::ConstantOp constant) {
        const APInt value = cast<IntegerAttr>(constant.getValue()).getValue();
        return Expr(isFlag ? value.getZExtValue() : value.getSExtValue());
      })
      .Case([&](arith::AddIOp) { return onlyIf(!isFlag, x[0] + x[1]); })
      .Case([&](arith::SubIOp) { return onlyIf(!isFlag, x[0] - x[1]); })
      .Case([&](arith::MulIOp) { return x[0] * x[1]; })
      .Case([&](arith::MinSIOp) { return onlyIf(!isFlag, min(x[0], x[1])); })
      .Case([&](arith::MaxSIOp) { return onlyIf(!isFlag, max(x[0], x[1])); })
      .Case([&](arith::FloorDivSIOp) {
        return onlyIf(provablyAtMost(0, x[1]), floorDiv(x[0], x[1]));
      })
      .Case([&](arith::DivSIOp) { return onlyIf(provablyAtMost(0, x[1]), quotient()); })
      .Case(
          [&](arith::RemSIOp) { return onlyIf(provablyAtMost(0, x[1]), x[0] - quotient() * x[1]); })
      .Case([&](arith::AndIOp) { return onlyIf(isFlag, min(x[0], x[1])); })
      .Case([&](arith::OrIOp) { return onlyIf(isFlag, max(x[0], x[1])); })
      .Case([&](arith::XOrIOp) { return onlyIf(isFlag, x[0] + x[1] - 2 * x[0] * x[1]); })
      .Case([&](arith::ExtSIOp extend) {
        return extend.getIn().getType().isInteger(1) ? -x[0] : x[0];
      })
      .Case([&](arith::ExtUIOp) { return onlyIf(provablyAtMost(0, x[0]), x[0]); })
      .Case([&](arith::TruncIOp) { return onlyIf(!isFlag, x[0]); })
      .Case(
          [&](arith::CmpIOp comparison) { return compare(comparison.getPredicate(), x[0], x[1]); })
      .Case([&](arith::SelectOp) { return x[2] + x[0] * (x[1] - x[2]); })
      .Default(std::nullopt);
}

std::optional<Expr> mapElement(MapOp map, ArrayRef<Contents> operands, int64_t element) {
  Block& body = map.getBody().front();
  DenseMap<Value, Expr> values;
  for (auto [argument, contents] : llvm::zip_equal(body.getArguments(), operands))
    values[argument] = (*contents)[element];
  for (Operation& op : body.without_terminator()) {
    const Extents inputs =
        llvm::map_to_vector(op.getOperands(), [&](Value v) { return values[v]; });
    if (llvm::any_of(inputs, isHuge)) return std::nullopt;
    const auto result = apply(&op, inputs);
    if (!result || isUnwieldy(*result)) return std::nullopt;
    values[op.getResult(0)] = *result;
  }
  return values[body.getTerminator()->getOperand(0)];
}

/// The element at `position`, if that is static and inside the tensor.
std::optional<Expr> elementAt(const Extents& contents, Value tensor, ArrayRef<Expr> position) {
  const Extents shape = shapeOf(tensor);
  for (auto [coordinate, extent] : llvm::zip_equal(position, shape)) {
    if (!coordinate.isConstant() || coordinate.constant() < 0 ||
        coordinate.constant() >= extent.constant())
      return std::nullopt;
  }
  return contents[linearize(position, shape).constant()];
}

Expr combined(Combiner combiner, Type element, const Expr& a, const Expr& b) {
  return combiner == Combiner::Mul                           ? a * b
         : combiner == Combiner::Min                         ? min(a, b)
         : combiner == Combiner::Max || element.isInteger(1) ? max(a, b)
                                                             : a + b;
}

/// Converters write the products of an einsum's sizes as a segment reduction.
Contents scatterContents(ScatterOp op, ArrayRef<Contents> operands) {
  Extents contents = *operands[0];
  for (auto [index, update] : llvm::enumerate(*operands[1])) {
    Coordinates position = delinearize(index, shapeOf(op.getUpdates()));
    for (auto [axis, indices] : llvm::zip_equal(op.getAxes(), operands.drop_front(2)))
      position[axis] = (*indices)[index];
    if (!elementAt(contents, op.getBase(), position)) return std::nullopt;
    Expr& element = contents[linearize(position, shapeOf(op.getBase())).constant()];
    if (isHuge(element) || isHuge(update)) return std::nullopt;
    element =
        op.getCombiner() ? combined(*op.getCombiner(), elementOf(op), element, update) : update;
    if (isUnwieldy(element)) return std::nullopt;
  }
  return contents;
}

std::optional<Expr> reduceElement(ReduceOp op, const Extents& contents, Coordinates position) {
  const Extents shape = shapeOf(op.getInput());
  const Extents reduced =
      llvm::map_to_vector(op.getAxes(), [&](int64_t axis) { return shape[axis]; });
  std::optional<Expr> total;
  for (int64_t i = 0; i < product(reduced).constant(); ++i) {
    for (auto [axis, at] : llvm::zip_equal(op.getAxes(), delinearize(i, reduced)))
      position[axis] = at;
    const Expr next = *elementAt(contents, op.getInput(), position);
    if (isHuge(next) || (total && isHuge(*total))) return std::nullopt;
    total = total ? combined(op.getCombiner(), elementOf(op), *total, next) : next;
    if (isUnwieldy(*total)) return std::nullopt;
  }
  return total;
}

std::optional<Expr> primitiveElement(Primitive op, const Indexing& indexing,
                                     ArrayRef<Contents> operands, int64_t element) {
  Coordinates position = delinearize(element, shapeOf(op->getResult(0)));
  if (auto map = dyn_cast<MapOp>(*op)) return mapElement(map, operands, element);
  if (auto reduce = dyn_cast<ReduceOp>(*op)) return reduceElement(reduce, *operands[0], position);
  if (auto gather = dyn_cast<GatherOp>(*op)) {
    for (auto [axis, index] : llvm::zip_equal(gather.getAxes(), operands.drop_front()))
      position[axis] = (*index)[element];
    return elementAt(*operands[0], gather.getSource(), position);
  }
  if (!isa<View, ConcatOp, PadOp>(*op)) return std::nullopt;
  for (auto [index, contents] : llvm::enumerate(operands)) {
    const Coordinates source = indexing.positionIn(index, position);
    if (!toSizes(source)) return std::nullopt;
    if (auto found = elementAt(*contents, op->getOperand(index), source)) return found;
  }
  auto pad = dyn_cast<PadOp>(*op);
  if (!pad || pad.getFill().getType().isInteger(1)) return std::nullopt;
  return cast<IntegerAttr>(pad.getFill()).getInt();
}

}  // namespace

std::optional<Extents> symbolicContents(Value root) {
  ConstantAnalysis constants;
  const auto descend = [&](Value value) {
    return isSmallInteger(value) && isa<Primitive>(value.getDefiningOp()) &&
           !constants.isKnown(value);
  };
  const auto compute = [&](Value value, ArrayRef<Contents> operands) -> Contents {
    if (!isSmallInteger(value)) return std::nullopt;
    if (constants.isKnown(value)) return toExtents(evaluate(value).integers());
    if (auto sizes = value.getDefiningOp<SizesOp>()) return Extents(sizes.getValues().getValues());
    auto op = value.getDefiningOp<Primitive>();
    if (!op || llvm::is_contained(operands, std::nullopt)) return std::nullopt;
    if (auto scatter = dyn_cast<ScatterOp>(*op)) return scatterContents(scatter, operands);
    const Indexing indexing = op.getIndexing();
    Extents contents;
    for (int64_t element = 0; element < sizeOf(value).constant(); ++element) {
      const std::optional<Expr> found = primitiveElement(op, indexing, operands, element);
      if (!found) return std::nullopt;
      contents.push_back(*found);
    }
    return contents;
  };
  DenseMap<Value, Contents> memo;
  return computeBottomUp(root, memo, descend, compute);
}

}  // namespace heddle::graph
