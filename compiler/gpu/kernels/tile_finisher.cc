#include "compiler/gpu/kernels/tile_finisher.h"

#include "compiler/gpu/kernels/gemm_tile.h"

namespace heddle::gpu {

using namespace mlir;
using namespace graph;

namespace {

// A larger tile would take too much of the shared memory that the loads need.
constexpr int64_t kMaxStagedBytes = 64 << 10;

}  // namespace

TileFinisher::TileFinisher(StageEmitter& stage, const GpuTarget& target, int64_t batchRank,
                           TileShape tile)
    : stage_(&stage),
      hasTma_(target.hasTma()),
      tile_(tile),
      rows_(shapeOf(stage.stage().source())) {
  columns_ = rows_.pop_back_val();
  batches_.assign(rows_.begin(), rows_.begin() + batchRank);
  rows_.erase(rows_.begin(), rows_.begin() + batchRank);
  walked_ = rows_;
}

void TileFinisher::walkRowsOf(const Extents& walked) { walked_ = walked; }

Coordinates TileFinisher::positionOf(const Expr& batch, const Expr& row, const Expr& column) const {
  Coordinates position = delinearize(batch, batches_);
  position.append(delinearize(row, walked_));
  position.push_back(column);
  return position;
}

void TileFinisher::open() {
  const Stage& stage = stage_->stage();
  const Value output = stage.outputs().front();
  const int64_t bytes = bytesOf(elementOf(output));
  if (!hasTma_ || walked_ != rows_ || stage.outputs().size() != 1 ||
      mod(columns_ * bytes, kCopyBytes) != 0 ||
      tile_[kRows] * tile_[kColumns] * bytes > kMaxStagedBytes)
    return;
  Matrices matrices(*stage_, output, product(batches_), product(rows_), columns_,
                    [*this, output](const Expr& batch, const Expr& row, const Expr& column) {
                      return stage_->stage().placements(positionOf(batch, row, column)).at(output);
                    });
  if (!matrices.isRowMajor()) return;
  matrices.open(tile_);
  output_ = std::move(matrices);
}

void TileFinisher::finish(const Expr& batch, const Expr& row, const Expr& column, Scalar elements) {
  TileBuilder& code = stage_->code();
  const Expr count = product(walked_);
  Expr rows = code.span(kRows, row, tile_[kRows], count);
  Value mask = code.maskOf(rows);
  if (walked_ != rows_) {
    for (auto [coordinate, walked, real] :
         llvm::zip_equal(delinearize(rows, walked_), walked_, rows_)) {
      if (walked == real) continue;
      const auto [at, limit] = code.align(code.index(coordinate), code.index(real));
      mask = code.both(mask, at < limit);
    }
    rows = code.bindWhere(code.index(rows), {0, count.range().high - 1}, mask);
  }
  const Expr columns = code.span(kColumns, column, tile_[kColumns], columns_);
  stage_->finish(positionOf(batch, rows, columns), code.both(mask, code.maskOf(columns)), elements,
                 [&](Value, Scalar tile) {
                   if (output_) output_->store(batch, row, column, tile);
                   return output_.has_value();
                 });
}

}  // namespace heddle::gpu
