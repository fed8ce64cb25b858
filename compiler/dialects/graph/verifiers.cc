// What makes each operation well formed. Symbolic sizes are refused only where provably wrong.

#include "compiler/dialects/graph/dialect.h"
#include "compiler/dialects/graph/limits.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace heddle::graph {

using namespace mlir;

namespace {

LogicalResult expect(Operation* op, bool condition, const Twine& requirement) {
  return condition ? success() : op->emitOpError("needs ") << requirement;
}

LogicalResult verifyTypes(Operation* op) {
  for (const Type type : llvm::concat<Type>(SmallVector<Type>(op->getOperandTypes()),
                                            SmallVector<Type>(op->getResultTypes()))) {
    if (!spellsOutShape(type)) {
      return op->emitOpError("needs #graph.dims to give the dynamic sizes of ") << type;
    }
  }
  return success();
}

/// Each operand has the rank that the indexing gives it, and is read inside its bounds.
LogicalResult verifyBounds(Primitive op) {
  if (failed(verifyTypes(op))) return mlir::failure();
  const Indexing indexing = op.getIndexing();
  const bool isStatic = llvm::all_of(indexing.factors, [](const Factor& factor) {
    return factor.size.isConstant() && factor.size != 0;
  });
  for (auto [index, position] : llvm::enumerate(indexing.operands)) {
    const Extents shape = shapeOf(op->getOperand(index));
    if (shape.size() != position.size()) {
      return op.emitOpError("needs operand ") << index << " to have rank " << position.size();
    }
    for (auto [coordinate, extent] : llvm::zip_equal(position, shape)) {
      bool symbolic = !isStatic || !extent.isConstant();
      coordinate.forEachLeaf(
          [&](const Atom& leaf) { symbolic |= leaf.kind == Atom::Kind::kSymbol; });
      if (!symbolic &&
          (coordinate.range().low < 0 || coordinate.range().high >= extent.constant())) {
        return op.emitOpError("reads outside operand ") << index << " of shape " << toString(shape);
      }
    }
  }
  return success();
}

LogicalResult verifyShape(Operation* op, Value tensor, ArrayRef<Expr> wanted) {
  const Extents shape = shapeOf(tensor);
  if (shape.size() == wanted.size() &&
      std::ranges::equal(shape, wanted, std::not_fn(provablyDifferent))) {
    return verifyTypes(op);
  }
  return op->emitOpError("needs shape ") << toString(wanted) << " in place of " << toString(shape);
}

LogicalResult verifyAxes(Operation* op, ArrayRef<int64_t> axes, int64_t rank) {
  const bool valid = llvm::all_of(axes, [&](int64_t axis) { return axis >= 0 && axis < rank; }) &&
                     std::ranges::adjacent_find(axes, std::greater_equal<>()) == axes.end();
  return expect(op, valid, "ascending axes below rank " + Twine(rank));
}

bool sameRank(Operation* op, std::initializer_list<size_t> listSizes = {}) {
  const int64_t rank = rankOf(op->getResult(0));
  return llvm::all_of(op->getOperands(), [&](Value operand) { return rankOf(operand) == rank; }) &&
         llvm::all_of(listSizes, [&](size_t size) { return std::cmp_equal(size, rank); });
}

bool allPositive(ArrayRef<int64_t> values) {
  return llvm::all_of(values, [](int64_t value) { return value > 0; });
}

LogicalResult verifyProductTypes(Operation* op) {
  const Type result = elementOf(op->getResult(0));
  return expect(op,
                llvm::all_of(op->getOperands(),
                             [&](Value operand) {
                               const Type element = elementOf(operand);
                               return element == result ||
                                      (element.isInteger() && result.isInteger() &&
                                       bytesOf(element) < bytesOf(result));
                             }),
                "operands of the result's element type, or narrower integers");
}

LogicalResult verifySingleElement(Operation* op, Value tensor) {
  return expect(op, sizeOf(tensor) == 1, "a tensor of one element");
}

/// `indexed` is read or written at the positions of `moved`, with `axes` taken from `indices`.
LogicalResult verifyIndexed(Operation* op, Value indexed, Value moved, ValueRange indices,
                            ArrayRef<int64_t> axes) {
  if (failed(expect(
          op,
          sameRank(op) && indices.size() == axes.size() && elementOf(indexed) == elementOf(moved),
          "one rank, one element type, and an index tensor for each axis")) ||
      failed(verifyAxes(op, axes, rankOf(indexed)))) {
    return mlir::failure();
  }
  Extents wanted = shapeOf(moved);
  for (const Value index : indices) {
    if (failed(verifyShape(op, index, wanted))) return mlir::failure();
  }
  for (const int64_t axis : axes) wanted[axis] = shapeOf(indexed)[axis];
  return verifyShape(op, indexed, wanted);
}

LogicalResult verifyBody(Operation* op, TypeRange arguments, TypeRange results) {
  Block& body = op->getRegion(0).front();
  auto yield = dyn_cast_or_null<YieldOp>(body.empty() ? nullptr : &body.back());
  return expect(op,
                yield && llvm::equal(body.getArgumentTypes(), arguments) &&
                    llvm::equal(yield.getOperandTypes(), results),
                "a body that takes its operands and yields its results");
}

LogicalResult verifyVariableUse(Operation* op, SymbolTableCollection& symbols,
                                FlatSymbolRefAttr name, Type type) {
  auto variable = symbols.lookupNearestSymbolFrom<VariableOp>(op, name);
  return expect(op, variable && variable.getType() == type, "a graph.variable of its type");
}

}  // namespace

// Each check below relies on the ones before it.
#define VERIFY(check) \
  if (failed(check)) return mlir::failure()

LogicalResult SizesOp::verify() {
  return expect(*this, sizeOf(*this) == std::ssize(getValues().getValues()),
                "one value for each element");
}

LogicalResult IotaOp::verify() {
  VERIFY(verifyTypes(*this));
  return verifyAxes(*this, getAxisAttr().getInt(), rankOf(*this));
}

LogicalResult AttentionOp::verify() {
  const Extents shape = shapeOf(getType());
  const auto fits = [&](Value tensor) { return rankOf(tensor) == std::ssize(shape); };
  VERIFY(expect(*this, shape.size() >= 2 && llvm::all_of(getOperands(), fits),
                "tensors of one rank, at least 2"));
  const Extents keys = shapeOf(getKeys());
  const auto hasShape = [&](Value tensor, const Expr& rows, const Expr& columns) {
    Extents wanted = shape;
    wanted.end()[-2] = rows;
    wanted.back() = columns;
    return llvm::none_of(llvm::zip_equal(shapeOf(tensor), wanted),
                         [](auto pair) { return std::apply(provablyDifferent, pair); });
  };
  const Expr& queries = shape.end()[-2];
  const Expr& length = keys.end()[-2];
  VERIFY(expect(
      *this,
      hasShape(getQueries(), queries, keys.back()) && hasShape(getKeys(), length, keys.back()) &&
          hasShape(getValues(), length, shape.back()) &&
          llvm::all_of(getExtras(), [&](Value extra) { return hasShape(extra, queries, length); }),
      "queries, keys, values and extras whose sizes agree"));
  VERIFY(expect(*this, keys.back().isConstant() && shape.back().isConstant(),
                "keys and values of a static width"));
  VERIFY(expect(*this, getVisible() ? getBlock() && getBlock()->size() == 2 : !getBlock(),
                "the two sizes of its visible blocks"));
  return expect(*this, getBody().getNumArguments() == 1 + getExtras().size(),
                "a body that takes the product and an element of each extra");
}

LogicalResult MapOp::verify() {
  SmallVector<Type> elements;
  for (const Value input : getInputs()) {
    VERIFY(expect(*this, shapeOf(input) == shapeOf(getType()), "operands of the result's shape"));
    elements.push_back(elementOf(input));
  }
  VERIFY(verifyTypes(*this));
  VERIFY(verifyBody(*this, elements, elementOf(*this)));
  for (Operation& op : getBody().front().without_terminator()) {
    const bool known = isa_and_nonnull<arith::ArithDialect, math::MathDialect>(op.getDialect()) ||
                       isa<QuantizeOp>(op);
    VERIFY(expect(*this,
                  known && op.getNumResults() == 1 && op.getResult(0).getType().isIntOrFloat(),
                  "a body of scalar arithmetic, not " + op.getName().getStringRef()));
  }
  return success();
}

LogicalResult QuantizeOp::verify() {
  constexpr int64_t kLimit = 1 << 22;
  const int64_t zeroPoint = getZeroPoint();
  return expect(
      *this,
      getLow() <= getHigh() && getLow() - zeroPoint >= -kLimit && getHigh() - zeroPoint <= kLimit,
      "ordered bounds within 2^22 of the zero point");
}

LogicalResult ReshapeOp::verify() {
  VERIFY(verifyTypes(*this));
  return expect(*this, !provablyDifferent(sizeOf(getInput()), sizeOf(*this)),
                "as many elements as its input has");
}

LogicalResult TransposeOp::verify() {
  VERIFY(expect(*this,
                sameRank(*this, {getPermutation().size()}) && isPermutationVector(getPermutation()),
                "a permutation of its input's axes"));
  return verifyShape(*this, getResult(), *getDestination(shapeOf(getInput())));
}

LogicalResult BroadcastOp::verify() {
  VERIFY(expect(*this, sameRank(*this), "an input of the result's rank"));
  Extents wanted = shapeOf(getInput());
  for (auto [extent, result] : llvm::zip_equal(wanted, shapeOf(getType()))) {
    if (extent == 1) extent = result;
  }
  return verifyShape(*this, getResult(), wanted);
}

LogicalResult SliceOp::verify() {
  VERIFY(expect(*this, sameRank(*this, {getStarts().getValues().size(), getStrides().size()}),
                "a start and a stride for each axis"));
  return verifyBounds(*this);
}

LogicalResult PadOp::verify() {
  VERIFY(expect(*this, sameRank(*this, {getLow().getValues().size()}), "an offset for each axis"));
  VERIFY(expect(*this, getFill().getType() == elementOf(*this), "a fill of its element type"));
  for (auto [low, inner, outer] :
       llvm::zip_equal(getLow().getValues(), shapeOf(getInput()), shapeOf(getType()))) {
    VERIFY(expect(*this, !provablyAtMost(low, -1) && !provablyAtMost(outer + 1, low + inner),
                  "its input to lie inside its result"));
  }
  return verifyTypes(*this);
}

LogicalResult ConcatOp::verify() {
  VERIFY(expect(*this, sameRank(*this), "inputs of the result's rank"));
  VERIFY(verifyAxes(*this, getAxisAttr().getInt(), rankOf(*this)));
  Extents wanted = shapeOf(getType());
  Expr total;
  for (const Value input : getInputs()) {
    total += wanted[getAxis()] = shapeOf(input)[getAxis()];
    VERIFY(verifyShape(*this, input, wanted));
  }
  wanted[getAxis()] = total;
  return verifyShape(*this, getResult(), wanted);
}

LogicalResult GatherOp::verify() {
  return verifyIndexed(*this, getSource(), getResult(), getIndices(), getAxes());
}

LogicalResult ScatterOp::verify() {
  VERIFY(expect(*this, getBase().getType() == getType(), "a base of the result's type"));
  return verifyIndexed(*this, getBase(), getUpdates(), getIndices(), getAxes());
}

LogicalResult ReduceOp::verify() {
  VERIFY(verifyAxes(*this, getAxes(), rankOf(getInput())));
  Extents wanted = shapeOf(getInput());
  for (const int64_t axis : getAxes()) wanted[axis] = 1;
  return verifyShape(*this, getResult(), wanted);
}

LogicalResult PoolOp::verify() {
  VERIFY(expect(*this,
                sameRank(*this, {getWindow().size(), getStrides().size(), getDilations().size()}) &&
                    allPositive(getWindow()) && allPositive(getStrides()) &&
                    allPositive(getDilations()),
                "a positive window, stride and dilation for each axis"));
  return verifyBounds(*this);
}

LogicalResult ContractOp::verify() {
  const Extents lhs = shapeOf(getLhs());
  const Extents rhs = shapeOf(getRhs());
  VERIFY(expect(*this, rhs.size() >= 2 && lhs.size() + 1 >= rhs.size(),
                "[batch..., rows..., K] and [batch..., K, N]"));
  VERIFY(verifyProductTypes(*this));
  Extents wanted(ArrayRef(lhs).take_front(rhs.size() - 2));
  wanted.append({lhs.back(), rhs.back()});
  VERIFY(verifyShape(*this, getRhs(), wanted));
  wanted = lhs;
  wanted.back() = rhs.back();
  return verifyShape(*this, getResult(), wanted);
}

LogicalResult ConvOp::verify() {
  const int64_t groups = getGroupsAttr().getInt();
  VERIFY(expect(*this,
                sameRank(*this, {getStrides().size() + 2, getDilations().size() + 2}) &&
                    allPositive(getStrides()) && allPositive(getDilations()) && groups > 0,
                "a positive stride and dilation for each spatial axis, and at least one group"));
  VERIFY(verifyProductTypes(*this));
  const Extents input = shapeOf(getInput());
  const Extents filter = shapeOf(getFilter());
  VERIFY(expect(*this,
                !provablyDifferent(filter[filter.size() - 2] * groups, input.back()) &&
                    !provablyDifferent(mod(filter.back(), groups), 0),
                "a filter whose channels and features fit the groups"));
  Extents wanted = shapeOf(getType());
  wanted.front() = input.front();
  wanted.back() = filter.back();
  VERIFY(verifyShape(*this, getResult(), wanted));
  return verifyBounds(*this);
}

LogicalResult ScanOp::verify() {
  VERIFY(verifyTypes(*this));
  return verifyAxes(*this, getAxisAttr().getInt(), rankOf(*this));
}

LogicalResult SortOp::verify() {
  VERIFY(expect(*this, sameRank(*this) && rankOf(*this) > 0,
                "an input of the result's rank, at least 1"));
  Extents wanted = shapeOf(getInput());
  wanted.back() = min(wanted.back(), shapeOf(getType()).back());
  return verifyShape(*this, getResult(), wanted);
}

LogicalResult FftOp::verify() {
  Extents wanted = shapeOf(getInput());
  const size_t rank = wanted.size();
  VERIFY(expect(*this,
                sameRank(*this) && rank >= 2 && wanted[rank - 2].isConstant() &&
                    (wanted.back() == 1 || wanted.back() == 2) &&
                    isa<FloatType>(elementOf(*this)) && elementOf(getInput()) == elementOf(*this),
                "floats of shape [..., n, 1] or [..., n, 2] with a static n"));
  VERIFY(expect(*this, shapeOf(getType())[rank - 2].isConstant(), "a static number of bins"));
  wanted[rank - 2] = min(wanted[rank - 2], shapeOf(getType())[rank - 2]);
  wanted.back() = 2;
  return verifyShape(*this, getResult(), wanted);
}

LogicalResult CompositeOp::verify() {
  return verifyBody(*this, getOperandTypes(), getResultTypes());
}

LogicalResult FusionOp::verify() { return verifyBody(*this, getOperandTypes(), getResultTypes()); }

LogicalResult VariableOp::verify() {
  return expect(*this,
                cast<ShapedType>(getType()).hasStaticShape() &&
                    (!getInitial() || getInitial()->getType() == getType()),
                "a static shape, and an initial value of its type");
}

LogicalResult ReadOp::verifySymbolUses(SymbolTableCollection& symbols) {
  return verifyVariableUse(*this, symbols, getVariableAttr(), getType());
}

LogicalResult WriteOp::verifySymbolUses(SymbolTableCollection& symbols) {
  return verifyVariableUse(*this, symbols, getVariableAttr(), getValue().getType());
}

LogicalResult DefineDimOp::verify() { return verifySingleElement(*this, getValue()); }

LogicalResult RebindOp::verify() {
  // A symbol takes a new value here, which may be made from its old one.
  Extents shape = shapeOf(getInput());
  for (auto [extent, bound] : llvm::zip(shape, shapeOf(getResult()))) {
    if (bound.asSymbol()) extent = bound;
  }
  return verifyShape(*this, getResult(), shape);
}

LogicalResult ConditionOp::verify() { return verifySingleElement(*this, getValue()); }

LogicalResult CheckOp::verify() { return verifySingleElement(*this, getValue()); }

}  // namespace heddle::graph
