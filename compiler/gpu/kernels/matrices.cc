#include "compiler/gpu/kernels/matrices.h"

#include "compiler/dialects/tile/dialect.h"
#include "compiler/gpu/kernels/gemm_tile.h"

namespace heddle::gpu {

using namespace mlir;
using namespace graph;

namespace {

/// The largest number that divides the expression for every value of its variables.
int64_t commonFactor(const Expr& expr) {
  int64_t factor = std::abs(expr.constant());
  for (const Term& term : expr.terms()) factor = std::gcd(factor, term.coefficient);
  return factor;
}

bool usesVariables(const Expr& expr) {
  bool found = false;
  expr.forEachLeaf([&](const Atom& leaf) { found |= leaf.kind == Atom::Kind::kVariable; });
  return found;
}

}  // namespace

Matrices::Matrices(StageEmitter& stage, Value tensor, const Expr& batches, const Expr& rows,
                   const Expr& columns, Place place)
    : stage_(&stage),
      tensor_(tensor),
      rows_(rows),
      columns_(columns),
      place_(std::move(place)),
      batch_(stage.code().freshVariable({0, batches.range().high - 1})),
      strides_(findStrides()) {}

std::optional<std::pair<Value, Expr>> Matrices::locate(Coordinates position) const {
  Value tensor = tensor_;
  if (!llvm::is_contained(stage_->stage().outputs(), tensor)) {
    for (View view; (view = tensor.getDefiningOp<View>()); tensor = view->getOperand(0))
      position = view.getIndexing().positionIn(0, position);
    if (!isa<BlockArgument>(tensor)) return std::nullopt;
  }
  return std::pair(tensor, linearize(position, shapeOf(tensor)));
}

std::optional<Matrices::Strides> Matrices::findStrides() {
  TileBuilder& code = stage_->code();
  const Expr row = code.freshVariable({0, rows_.range().high - 1});
  const Expr column = code.freshVariable({0, columns_.range().high - 1});
  const auto found = locate(place_(batch_, row, column));
  if (!found || row.isConstant() || column.isConstant() || elementOf(tensor_).isInteger(1))
    return std::nullopt;
  const auto& [stored, offset] = *found;
  const std::optional<Expr> rowStep = offset.slope(row.asAtom()->id);
  const std::optional<Expr> columnStep = offset.slope(column.asAtom()->id);
  if (!rowStep || !columnStep) return std::nullopt;

  // Tensor cores read only 16-bit elements from a transposed tile.
  const int64_t bytes = bytesOf(elementOf(tensor_));
  const bool byColumns = *columnStep != 1;
  if (byColumns && (*rowStep != 1 || bytes != 2)) return std::nullopt;
  const Expr line = byColumns ? *columnStep : *rowStep;
  const Expr start = offset - *rowStep * row - *columnStep * column;
  const int64_t unit = commonFactor(start);
  if (line == 0 || line.range().low < 0 || usesVariables(line) ||
      std::gcd(commonFactor(line), unit) * bytes % kCopyBytes != 0)
    return std::nullopt;
  if (unit == 0) return Strides{stage_->pointerTo(stored), line, byColumns};
  return Strides{stage_->pointerTo(stored), line, byColumns,
                 floorDiv(start, unit),     unit, ceilDiv(sizeOf(stored), unit)};
}

void Matrices::open(TileShape tile) {
  tile_ = tile;
  if (!strides_) return;
  Extents sizes = {rows_, columns_};
  Extents strides = {strides_->line, 1};
  SmallVector<int64_t> box = {tile[kRows], tile[kColumns]};
  if (strides_->byColumns) {
    std::swap(sizes[0], sizes[1]);
    std::swap(box[0], box[1]);
  }
  if (strides_->startUnit != 0) {
    sizes.insert(sizes.begin(), strides_->startCount);
    strides.insert(strides.begin(), strides_->startUnit);
    box.insert(box.begin(), 1);
  }
  TileBuilder& code = stage_->code();
  const auto values = [&](const Extents& exprs) {
    return llvm::map_to_vector(
        exprs, [&](const Expr& expr) { return code.index(expr).to(code.getI64Type()).value(); });
  };
  const auto type = tile::DescriptorType::get(code.getContext(), box, elementOf(tensor_));
  const SmallVector<Value> sizeValues = values(sizes);
  descriptor_ =
      tile::DescriptorOp::create(code, type, strides_->pointer, sizeValues, values(strides));
}

TileBuilder::Values Matrices::coordinatesOf(const Expr& batch, const Expr& row,
                                            const Expr& column) {
  Coordinates at = {row, column};
  if (strides_->byColumns) std::swap(at[0], at[1]);
  if (strides_->startUnit != 0) {
    const Expr& start = strides_->start;
    at.insert(at.begin(), batch_.isConstant() ? start : start.with(batch_.asAtom()->id, batch));
  }
  TileBuilder& code = stage_->code();
  return llvm::map_to_vector(at, [&](const Expr& coordinate) {
    return code.index(coordinate).to(code.getI32Type()).value();
  });
}

Scalar Matrices::load(const Expr& batch, const Expr& row, const Expr& column, bool transposed) {
  TileBuilder& code = stage_->code();
  const Type element = elementOf(tensor_);
  if (descriptor_) {
    const TileShape shape = strides_->byColumns ? TileShape{tile_[kColumns], tile_[kRows]} : tile_;
    const Scalar tile =
        code.wrap(tile::DescriptorLoadOp::create(code, RankedTensorType::get(shape, element),
                                                 descriptor_, coordinatesOf(batch, row, column)));
    return strides_->byColumns == transposed ? tile : code.transpose(tile);
  }
  const Expr rows = code.span(kRows, row, tile_[kRows], rows_);
  const Expr columns = code.span(kColumns, column, tile_[kColumns], columns_);
  const Coordinates position = place_(batch, rows, columns);
  const Value inside = code.maskOf(rows + columns);
  Value tile;
  if (const auto stored = locate(position)) {
    // A bare load, with no arithmetic after it, can go straight to shared memory.
    code.guarded(inside,
                 [&] { tile = code.load(stage_->pointerTo(stored->first), stored->second); });
  } else {
    tile = code.where(inside, stage_->read(tensor_, position),
                      code.constant(code.getZeroAttr(element)));
  }
  const Scalar whole = code.spread(tile, tile_);
  return transposed ? code.transpose(whole) : whole;
}

void Matrices::store(const Expr& batch, const Expr& row, const Expr& column, Scalar tile) {
  TileBuilder& code = stage_->code();
  const Scalar whole = code.spread(tile, tile_);
  TileBuilder::Values coordinates = coordinatesOf(batch, row, column);
  // TMA stores only where it can be proved that they are not negative.
  for (Value& at : coordinates) at = code.wrap(at).apply<arith::MaxSIOp>(code.wrap(at).like(0));
  tile::DescriptorStoreOp::create(code, whole.value(), descriptor_, coordinates);
}

}  // namespace heddle::gpu
