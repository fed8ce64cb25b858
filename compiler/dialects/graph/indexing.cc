#include "compiler/dialects/graph/indexing.h"

#include "compiler/dialects/graph/dialect.h"

namespace heddle::graph {

using namespace mlir;

Indexing::Indexing(ArrayRef<Expr> resultShape) {
  for (const Expr& extent : resultShape) addFactor(extent, FactorKind::kParallel);
}

Expr Indexing::addFactor(const Expr& size, FactorKind kind) {
  factors.push_back({size, kind});
  return indexVariable(factors.size() - 1, size);
}

Coordinates Indexing::positionIn(size_t operand, ArrayRef<Expr> factorValues) const {
  Coordinates position;
  for (const Expr& coordinate : operands[operand]) position.push_back(coordinate.at(factorValues));
  return position;
}

namespace {

/// Every operand is read at the result's own position.
Indexing pointwise(Operation* op) {
  const Extents shape = shapeOf(op->getResult(0));
  Indexing indexing(shape);
  indexing.operands.assign(op->getNumOperands(), indexVariables(shape));
  return indexing;
}

/// Makes an operand's axis one that the result's coordinate says nothing about.
void detach(Indexing& indexing, Operation* op, size_t operand, size_t axis, FactorKind kind) {
  indexing.operands[operand][axis] =
      indexing.addFactor(shapeOf(op->getOperand(operand))[axis], kind);
}

/// Slides a window along an axis of the first operand, and gives the variable of its taps.
Expr slide(Indexing& indexing, size_t axis, const Expr& taps, int64_t stride, int64_t dilation) {
  const Expr tap = indexing.addFactor(taps, FactorKind::kReduced);
  if (taps != 1) indexing.factors[axis].kind = FactorKind::kWindowed;
  indexing.operands[0][axis] = indexing.operands[0][axis] * stride + tap * dilation;
  return tap;
}

Indexing alongWholeAxes(Operation* op, ArrayRef<int64_t> axes) {
  Indexing indexing = pointwise(op);
  for (const int64_t axis : axes) {
    indexing.factors[axis].kind = FactorKind::kUnsplittable;
    detach(indexing, op, 0, axis, FactorKind::kUnsplittable);
  }
  return indexing;
}

}  // namespace

Indexing IotaOp::getIndexing() { return pointwise(*this); }

Indexing MapOp::getIndexing() { return pointwise(*this); }

Indexing ReshapeOp::getIndexing() {
  Indexing indexing = pointwise(*this);
  indexing.operands[0] =
      reshapePosition(indexing.operands[0], shapeOf(getType()), shapeOf(getInput()));
  return indexing;
}

std::optional<Coordinates> ReshapeOp::getDestination(ArrayRef<Expr> position) {
  return reshapePosition(position, shapeOf(getInput()), shapeOf(getType()));
}

Indexing TransposeOp::getIndexing() {
  Indexing indexing = pointwise(*this);
  const Coordinates position = indexing.operands[0];
  for (auto [to, from] : llvm::enumerate(getPermutation()))
    indexing.operands[0][from] = position[to];
  return indexing;
}

std::optional<Coordinates> TransposeOp::getDestination(ArrayRef<Expr> position) {
  Coordinates destination;
  for (const int64_t from : getPermutation()) destination.push_back(position[from]);
  return destination;
}

Indexing BroadcastOp::getIndexing() {
  Indexing indexing = pointwise(*this);
  for (auto [axis, extent] : llvm::enumerate(shapeOf(getInput()))) {
    if (extent == 1) indexing.operands[0][axis] = 0;
  }
  return indexing;
}

Indexing SliceOp::getIndexing() {
  Indexing indexing = pointwise(*this);
  for (auto [coordinate, start, stride] :
       llvm::zip_equal(indexing.operands[0], getStarts().getValues(), getStrides())) {
    coordinate = start + coordinate * stride;
  }
  return indexing;
}

Indexing PadOp::getIndexing() {
  Indexing indexing = pointwise(*this);
  for (auto [coordinate, low] : llvm::zip_equal(indexing.operands[0], getLow().getValues())) {
    coordinate -= low;
  }
  return indexing;
}

Indexing ConcatOp::getIndexing() {
  Indexing indexing = pointwise(*this);
  Expr start;
  for (auto [position, input] : llvm::zip_equal(indexing.operands, getInputs())) {
    position[getAxis()] -= start;
    start += shapeOf(input)[getAxis()];
  }
  return indexing;
}

Indexing GatherOp::getIndexing() {
  Indexing indexing = pointwise(*this);
  for (const int64_t axis : getAxes()) detach(indexing, *this, 0, axis, FactorKind::kUnsplittable);
  return indexing;
}

Indexing ScatterOp::getIndexing() {
  Indexing indexing = pointwise(*this);
  for (const int64_t axis : getAxes()) {
    indexing.factors[axis].kind = FactorKind::kUnsplittable;
    detach(indexing, *this, 1, axis, FactorKind::kUnsplittable);
  }
  std::fill(indexing.operands.begin() + 2, indexing.operands.end(), indexing.operands[1]);
  return indexing;
}

bool ScatterOp::needsStored(size_t operand) { return operand == 0; }

Indexing ReduceOp::getIndexing() {
  Indexing indexing = pointwise(*this);
  for (const int64_t axis : getAxes()) detach(indexing, *this, 0, axis, FactorKind::kReduced);
  return indexing;
}

Indexing PoolOp::getIndexing() {
  Indexing indexing = pointwise(*this);
  for (auto [axis, taps] : llvm::enumerate(getWindow())) {
    slide(indexing, axis, taps, getStrides()[axis], getDilations()[axis]);
  }
  return indexing;
}

Indexing ContractOp::getIndexing() {
  Indexing indexing = pointwise(*this);
  const Expr column = indexing.operands[0].back();
  detach(indexing, *this, 0, rankOf(getLhs()) - 1, FactorKind::kReduced);
  indexing.operands[1].truncate(rankOf(getRhs()) - 2);
  indexing.operands[1].append({indexing.operands[0].back(), column});
  return indexing;
}

Indexing ConvOp::getIndexing() {
  Indexing indexing = pointwise(*this);
  const Extents filter = shapeOf(getFilter());
  const Expr feature = indexing.operands[0].back();
  indexing.operands[1].clear();
  for (auto [axis, stride] : llvm::enumerate(getStrides())) {
    indexing.operands[1].push_back(
        slide(indexing, axis + 1, filter[axis], stride, getDilations()[axis]));
  }
  const Expr& depth = filter[filter.size() - 2];
  const Expr channel = indexing.addFactor(depth, FactorKind::kReduced);
  const auto groups = static_cast<int64_t>(getGroups());
  const Expr group = groups == 1 ? 0 : floorDiv(feature, floorDiv(filter.back(), groups));
  indexing.operands[0].back() = group * depth + channel;
  indexing.operands[1].append({channel, feature});
  return indexing;
}

Indexing AttentionOp::getIndexing() {
  const Extents shape = shapeOf(getType());
  const Extents keys = shapeOf(getKeys());
  Indexing indexing(shape);
  Coordinates batch = indexVariables(shape);
  const Expr column = batch.pop_back_val();
  const Expr row = batch.pop_back_val();
  const Expr key = indexing.addFactor(keys[batch.size()], FactorKind::kUnsplittable);
  const Expr depth = indexing.addFactor(keys.back(), FactorKind::kUnsplittable);
  const auto at = [&](const Expr& first, const Expr& second) {
    Coordinates position = batch;
    position.append({first, second});
    return position;
  };
  indexing.operands = {at(row, depth), at(key, depth), at(key, column)};
  indexing.operands.append(getExtras().size(), at(row, key));
  if (const auto block = getBlock())
    indexing.operands.push_back(at(floorDiv(row, (*block)[0]), floorDiv(key, (*block)[1])));
  return indexing;
}

Indexing ScanOp::getIndexing() { return alongWholeAxes(*this, {static_cast<int64_t>(getAxis())}); }

Indexing SortOp::getIndexing() { return alongWholeAxes(*this, {rankOf(getInput()) - 1}); }

Indexing FftOp::getIndexing() {
  return alongWholeAxes(*this, {rankOf(getInput()) - 2, rankOf(getInput()) - 1});
}

}  // namespace heddle::graph
