#include "compiler/dialects/cpu/dialect.h"

#include "compiler/dialects/graph/hints.h"
#include "mlir/IR/Builders.h"

// clang-format off
#include "compiler/dialects/cpu/dialect.cc.inc"
#define GET_OP_CLASSES
#include "compiler/dialects/cpu/ops.cc.inc"
// clang-format on

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

void CpuDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "compiler/dialects/cpu/ops.cc.inc"  // NOLINT(readability-duplicate-include)
      >();
}

int64_t GemmOp::getBatchRank() { return rankOf(getPanels()) - std::ssize(getStrides()) - 4; }

int64_t GemmOp::getWidth() { return getPanels().getType().getShape().drop_back().back(); }

int64_t GemmOp::getGroup() { return getPanels().getType().getShape().back(); }

int64_t GemmOp::getCodesInElement() {
  return getBits() == 0 ? 1 : 8 / static_cast<int64_t>(getBits());
}

bool GemmOp::needsStored(size_t operand) {
  return operand == 0 ? getChannelsFirst() : !(*this)->hasAttr(kPacksPanels);
}

Indexing GemmOp::getIndexing() {
  const Extents shape = shapeOf(getType());
  const Extents panels = shapeOf(getPanels());
  Indexing indexing(shape);
  Coordinates input = indexVariables(shape);
  const Expr column = input.back();
  Coordinates packed(ArrayRef(input).take_front(getBatchRank()));
  packed.push_back(floorDiv(column, getWidth()));
  size_t axis = shape.size() - 1 - getStrides().size();
  for (auto [stride, dilation] : llvm::zip_equal(getStrides(), getDilations())) {
    const Expr& taps = panels[packed.size()];
    packed.push_back(indexing.addFactor(taps, FactorKind::kReduced));
    if (taps != 1) indexing.factors[axis].kind = FactorKind::kWindowed;
    input[axis] = input[axis] * stride + packed.back() * dilation;
    ++axis;
  }
  const Expr steps = panels[packed.size()] * getCodesInElement();
  const Expr step = indexing.addFactor(steps, FactorKind::kReduced);
  packed.push_back(floorDiv(step, getCodesInElement()));
  const Expr member = indexing.addFactor(getGroup(), FactorKind::kReduced);
  input.back() = step * getGroup() + member;
  if (getChannelsFirst()) std::swap(input.back(), input[input.size() - 2]);
  packed.append({mod(column, getWidth()), member});
  indexing.operands = {input, packed};
  if (getScales()) {
    packed.truncate(getBatchRank() + 1);
    input.back() = floorDiv(step, floorDiv(steps, shapeOf(getScales()).end()[-2]));
    packed.append({input.back(), mod(column, getWidth())});
    indexing.operands.push_back(packed);
    if (getInputScales()) indexing.operands.push_back(input);
  }
  return indexing;
}

LogicalResult GemmOp::verify() {
  const int64_t rank = rankOf(getResult());
  if (getStrides().size() != getDilations().size() || getBatchRank() < 0 ||
      rankOf(getInput()) != rank || getBatchRank() + std::ssize(getStrides()) >= rank ||
      (getChannelsFirst() && rank < 2) || getAllScales().size() > 2 || getWidth() < 1 ||
      getGroup() < 1) {
    return emitOpError(
        "needs [batch..., rows..., C] and [batch..., panels, taps..., C / group, width, group]");
  }
  const Extents panels = shapeOf(getPanels());
  if (provablyDifferent(panels[getBatchRank()], ceilDiv(shapeOf(getType()).back(), getWidth())) ||
      provablyDifferent(panels[panels.size() - 3] * getCodesInElement() * getGroup(),
                        shapeOf(getInput())[rank - (getChannelsFirst() ? 2 : 1)])) {
    return emitOpError("needs panels that cover its columns and its input's channels");
  }
  return success();
}

int64_t TileTransformOp::getTileSize() { return std::ssize(getMatrix()) / getType().getDimSize(3); }

bool TileTransformOp::isSquare() { return getType().getDimSize(3) == getType().getDimSize(4); }

Indexing TileTransformOp::getIndexing() {
  const Coordinates at = indexVariables(shapeOf(getType()));
  Indexing indexing(shapeOf(getType()));
  Coordinates& input = indexing.operands.emplace_back(Coordinates{at[0], at[1], at[2], at[5]});
  for (size_t axis = 1; axis <= (isSquare() ? 2 : 1); ++axis) {
    indexing.factors[axis].kind = FactorKind::kWindowed;
    indexing.factors[axis + 2].kind = FactorKind::kUnsplittable;
    input[axis] =
        input[axis] * getStride() + indexing.addFactor(getTileSize(), FactorKind::kReduced);
  }
  if (getDirect().empty()) return indexing;
  Coordinates tap;
  for (const Expr& size : ArrayRef<Expr>(shapeOf(getDirect().back())).drop_back())
    tap.push_back(indexing.addFactor(size, FactorKind::kReduced));
  const ArrayRef<int64_t> shape = getType().getShape();
  indexing.operands.push_back({at[0], at[1], at[2], 0});
  indexing.operands.push_back(
      {at[0], at[1] * shape[3] + at[3] + tap[0], at[2] * shape[4] + at[4] + tap[1], tap[2]});
  indexing.operands.push_back({tap[0], tap[1], tap[2], at[5]});
  return indexing;
}

LogicalResult TileTransformOp::verify() {
  const ArrayRef<int64_t> shape = getType().getShape();
  if (rankOf(getInput()) != 4 || shape.size() != 6 || shape[3] < 1 ||
      (!isSquare() && shape[4] != 1) || getMatrix().empty() || getMatrix().size() % shape[3] != 0) {
    return emitOpError(
        "needs [N, H, W, C], a result [N, down, across, p, p or 1, C] and a matrix of p rows");
  }
  if (!getDirect().empty() &&
      (getDirect().size() != 3 || !elementOf(getDirect().front()).isInteger(1) ||
       llvm::any_of(getDirect(), [](Value operand) { return rankOf(operand) != 4; }))) {
    return emitOpError("needs flags, an image and a filter of rank 4 for its direct path");
  }
  return success();
}

}  // namespace heddle::cpu
