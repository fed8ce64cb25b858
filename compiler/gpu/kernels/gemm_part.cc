// Products and convolutions on tensor cores.

#include "compiler/dialects/cuda/dialect.h"
#include "compiler/dialects/tile/dialect.h"
#include "compiler/gpu/kernels/gemm_tile.h"
#include "compiler/gpu/kernels/tile_finisher.h"

namespace heddle::gpu {

using namespace mlir;
using namespace graph;

namespace {

// Blocks that run together cover a patch this many tiles high, whose operands then stay in L2.
constexpr int64_t kGroupRows = 8;
// Below this share of useful products, sliding costs more than its faster loads gain.
constexpr double kMinSlidingEfficiency = 0.55;
// Sharing loads between two blocks pays once a tile is large enough to be limited by L2.
constexpr int64_t kMinClusterTile = 128 * 256;
constexpr int64_t kMaxPingPongSteps = 8;

/// A convolution reads its input in one of two ways. In general each row of the product gathers its
/// window. With strides of 1 it *slides* instead: the product has a row for each pixel of the
/// padded input, so that each tap is the same plain matrix a few rows further on, and the rows of
/// the margins are dropped at the end.
class GemmEmitter {
 public:
  GemmEmitter(StageEmitter& stage, const GpuTarget& target)
      : stage_(stage),
        code_(stage.code()),
        target_(target),
        op_(cast<GemmOp>(stage.stage().anchor())),
        element_(elementOf(op_.getInput())),
        walked_(shapeOf(op_.getType())),
        columns_(walked_.pop_back_val()),
        batches_(ArrayRef(walked_).take_front(op_.getBatchRank())),
        window_(toExtents(op_.getWindow())),
        channels_(shapeOf(op_.getInput()).back()) {
    walked_.erase(walked_.begin(), walked_.begin() + op_.getBatchRank());
    rows_ = product(walked_);
    if (!trySliding()) gatherWindows();
    const Extents weights = shapeOf(op_.getWeights());
    weights_.emplace(stage_, op_.getWeights(), product(batches_), columns_, weights.back(),
                     [this](const Expr& batch, const Expr& column, const Expr& depth) {
                       Coordinates position = delinearize(batch, batches_);
                       position.append({column, depth});
                       return position;
                     });
    const GemmSizes sizes = {likelySize(product(batches_)), likelySize(rows_), likelySize(columns_),
                             likelySize(weights.back())};
    tile_ = chooseTile(target, sizes, element_);
    input_->open({tile_.rows, stepDepth_});
    weights_->open({tile_.columns, stepDepth_});
    finisher_.emplace(stage, target, op_.getBatchRank(), TileShape{tile_.rows, tile_.columns});
    finisher_->walkRowsOf(walked_);
    finisher_->open();
    grid_ = {ceilDiv(rows_, tile_.rows), ceilDiv(columns_, tile_.columns)};
  }

  Part plan(const std::shared_ptr<GemmEmitter>& self) {
    Part part = {product(batches_) * product(grid_), [self](const Expr& unit) { self->emit(unit); },
                 tile_.warps};
    specializes_ = target_.hasTma() && target_.tuning.specialize && steps_ != 1 &&
                   (input_->isStrided() || weights_->isStrided());
    const bool hasWaves = likelySize(part.units) > target_.multiprocessors();
    part.persistent = target_.tuning.persistent.value_or(specializes_ && hasWaves);
    part.pingPong = part.persistent && specializes_ && target_.hasWgmma() && tile_.warps == 4 &&
                    likelySize(steps_) <= kMaxPingPongSteps;
    const bool wantsPairs = hasWaves && tile_.rows * tile_.columns >= kMinClusterTile;
    multicasts_ = target_.tuning.cluster.value_or(wantsPairs ? 2 : 1) == 2 && specializes_ &&
                  weights_->isStrided() && mod(grid_[kRows], 2) == 0;
    if (multicasts_) {
      part.cluster = 2;
      part.pingPong = false;
    }
    return part;
  }

 private:
  bool trySliding() {
    if (product(window_) == 1 || !channels_.isConstant() ||
        llvm::any_of(op_.getStrides(), [](int64_t stride) { return stride != 1; }))
      return false;
    const Extents input = shapeOf(op_.getInput());
    const Extents pixels(ArrayRef(input).drop_front(op_.getBatchRank()).drop_back());
    const auto last = llvm::map_to_vector(walked_, [](const Expr& extent) { return extent - 1; });
    const Expr rows = linearize(last, pixels) + 1;
    const int64_t depth = chooseTileDepth(target_, channels_.constant(), element_);
    const double useful = 1.0 * likelySize(rows_) * channels_.constant();
    if (useful <
        kMinSlidingEfficiency * likelySize(rows) * llvm::alignTo(channels_.constant(), depth))
      return false;
    input_.emplace(stage_, op_.getInput(), product(batches_), product(pixels), channels_,
                   [this, pixels](const Expr& batch, const Expr& pixel, const Expr& channel) {
                     Coordinates position = delinearize(batch, batches_);
                     position.append(delinearize(pixel, pixels));
                     position.push_back(channel);
                     return position;
                   });
    if (!input_->isRowMajor() || mod(channels_ * bytesOf(element_), kCopyBytes) != 0) return false;
    // With an empty dimension there is no last pixel.
    rows_ = rows * min(rows_, 1);
    walked_ = pixels;
    stepDepth_ = depth;
    steps_ = product(window_) * ceilDiv(channels_, depth);
    slides_ = true;
    return true;
  }

  void gatherWindows() {
    Extents reduced = window_;
    reduced.push_back(channels_);
    input_.emplace(stage_, op_.getInput(), product(batches_), rows_, product(reduced),
                   [this, reduced](const Expr& batch, const Expr& row, const Expr& depth) {
                     Coordinates factors = delinearize(batch, batches_);
                     factors.append(delinearize(row, walked_));
                     factors.push_back(0);
                     factors.append(delinearize(depth, reduced));
                     return op_.getIndexing().positionIn(0, factors);
                   });
    stepDepth_ = chooseTileDepth(target_, likelySize(product(reduced)), element_);
    steps_ = ceilDiv(product(reduced), stepDepth_);
  }

  /// A variable with this value, which keeps later expressions small.
  Expr pin(const Expr& value, const Expr& limit) {
    return value.isConstant() ? value : code_.bind(code_.index(value), {0, limit.range().high - 1});
  }

  /// How many rows further on a tap lies, when sliding.
  Expr shiftOf(const Expr& tap) {
    Coordinates shift(walked_.size() - window_.size());
    for (auto [step, dilation] : llvm::zip_equal(delinearize(tap, window_), op_.getDilations()))
      shift.push_back(step * dilation);
    return linearize(shift, walked_);
  }

  Scalar multiply(const Expr& batch, const Expr& row, const Expr& column, const Expr& step,
                  Scalar sums) {
    Expr shift = 0;
    Expr channel = step * stepDepth_;
    Expr depth = channel;
    if (slides_) {
      const Coordinates at = delinearize(step, {product(window_), ceilDiv(channels_, stepDepth_)});
      shift = shiftOf(at[0]);
      channel = at[1] * stepDepth_;
      depth = at[0] * channels_ + channel;
    }
    const Scalar a = input_->load(batch, row + shift, channel);
    const Scalar b = weights_->load(batch, column, depth, true);
    if (multicasts_) {
      Operation* load = b.value().getDefiningOp();
      if (isa<tile::TransposeOp>(load)) load = load->getOperand(0).getDefiningOp();
      load->setAttr(tile::kMulticast, code_.getUnitAttr());
    }
    return code_.dot(a, b, sums, target_.precision != Precision::kF32);
  }

  void emit(const Expr& unit) {
    const Coordinates at = delinearize(unit, {product(batches_), product(grid_)});
    const Expr batch = pin(at[0], product(batches_));
    // Units go down a group of rows first, so each pair of them shares its columns.
    const Expr firstRow = floorDiv(at[1], grid_[kColumns] * kGroupRows) * kGroupRows;
    const Expr height =
        mod(grid_[kRows], kGroupRows) == 0 ? kGroupRows : min(grid_[kRows] - firstRow, kGroupRows);
    const Expr inGroup = at[1] - firstRow * grid_[kColumns];
    const Expr row = pin(firstRow + mod(inGroup, height), grid_[kRows]) * tile_.rows;
    const Expr column = pin(floorDiv(inGroup, height), grid_[kColumns]) * tile_.columns;

    const Type accumulator = element_.isFloat() ? Type(code_.getF32Type()) : code_.getI32Type();
    TileBuilder::Values sums = {
        code_.constant(code_.getZeroAttr(accumulator), {tile_.rows, tile_.columns})};
    code_.loop(0, steps_, sums, [&](const Expr& step) {
      sums[0] = multiply(batch, row, column, step, code_.wrap(sums[0]));
    });
    if (specializes_) markForSpecialization(sums[0], target_);
    finisher_->finish(batch, row, column, code_.wrap(sums[0]));
  }

  StageEmitter& stage_;
  TileBuilder& code_;
  const GpuTarget& target_;
  GemmOp op_;
  Type element_;
  Extents walked_;  ///< The dimensions that the product's rows count.
  Expr columns_;
  Extents batches_;
  Extents window_;
  Expr channels_;
  Expr rows_;
  Expr steps_;
  int64_t stepDepth_ = 0;
  bool slides_ = false;
  bool specializes_ = false;
  bool multicasts_ = false;
  GemmTile tile_ = {};
  Extents grid_;
  std::optional<Matrices> input_, weights_;
  std::optional<TileFinisher> finisher_;
};

}  // namespace

Part planGemm(StageEmitter& stage, const GpuTarget& target) {
  const auto emitter = std::make_shared<GemmEmitter>(stage, target);
  return emitter->plan(emitter);
}

void markForSpecialization(Value result, const GpuTarget& target) {
  auto loop = result.getDefiningOp<scf::ForOp>();
  if (!loop) return;
  OpBuilder attributes(loop.getContext());
  loop->setAttr(tile::kSpecialize, attributes.getUnitAttr());
  if (target.tuning.stages)
    loop->setAttr(tile::kStages, attributes.getI32IntegerAttr(*target.tuning.stages));
}

}  // namespace heddle::gpu
