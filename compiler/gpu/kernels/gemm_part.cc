// Products and convolutions on tensor cores.

#include "compiler/dialects/cuda/dialect.h"
#include "compiler/dialects/tile/dialect.h"
#include "compiler/gpu/kernels/gemm_tile.h"
#include "compiler/gpu/kernels/planes.h"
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
// A sum that may be too deep for one total is made in stretches of this depth, added up in f64.
constexpr int64_t kStretchDepth = 1024;

GemmOperands operandsOf(GemmOp op) {
  const bool isWhole = shapeOf(op.getWeights()).end()[-2] == shapeOf(op.getType()).back();
  GemmOperands operands = {elementOf(op.getInput()), elementOf(op.getWeights())};
  if (operands.hasPlanes() && !isWhole) operands.weightPlanes = kPlanes;
  return operands;
}

/// A convolution reads its input in one of two ways. In general each row of the product gathers its
/// window. With strides of 1 it *slides* instead: the product has a row for each pixel of the
/// padded input, so that each tap is the same plain matrix a few rows further on, and the rows of
/// the margins are dropped at the end.
class GemmEmitter {
 public:
  GemmEmitter(StageEmitter& stage, const GpuTarget& target, ArrayRef<StageEmitter> siblings)
      : stage_(stage),
        code_(stage.code()),
        target_(target),
        op_(cast<GemmOp>(stage.stage().anchor())),
        siblings_(std::ssize(siblings)),
        operands_(operandsOf(op_)),
        element_(operands_.input),
        walked_(shapeOf(op_.getType())),
        columns_(walked_.pop_back_val()),
        batches_(ArrayRef(walked_).take_front(op_.getBatchRank())),
        window_(toExtents(op_.getWindow())),
        channels_(shapeOf(op_.getInput()).back()) {
    walked_.erase(walked_.begin(), walked_.begin() + op_.getBatchRank());
    rows_ = product(walked_);
    if (!trySliding()) gatherWindows();
    findWeights();
    const Expr depth = product(window_) * channels_;
    isDeep_ = isFloat() && !provablyAtMost(depth, kDeepestFloatSum);
    const GemmSizes sizes = {siblings_ * likelySize(product(batches_)), likelySize(rows_),
                             likelySize(columns_), likelySize(depth)};
    const auto limits = llvm::map_to_vector(
        siblings, [&](const StageEmitter& one) { return mostColumns(one.stage()); });
    tile_ = chooseTile(target, sizes, operands_, std::ranges::min(limits));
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
    part.products = {operands_.weights, operands_.passes(target_)};
    specializes_ = target_.hasTma() && target_.tuning.specialize && steps_ != 1 &&
                   (input_->isStrided() || weights_->isStrided());
    const bool hasWaves = siblings_ * likelySize(part.units) > target_.multiprocessors();
    part.persistent = target_.tuning.persistent.value_or(specializes_ && hasWaves);
    part.pingPong = part.persistent && specializes_ && target_.hasWgmma() && tile_.warps == 4 &&
                    likelySize(steps_) <= kMaxPingPongSteps;
    const bool wantsPairs =
        hasWaves && tile_.rows * tile_.columns * operands_.weightPlanes >= kMinClusterTile;
    multicasts_ = target_.tuning.cluster.value_or(wantsPairs ? 2 : 1) == 2 && specializes_ &&
                  weights_->isStrided() && mod(grid_[kRows], 2) == 0;
    if (multicasts_) {
      part.cluster = 2;
      part.pingPong = false;
    }
    return part;
  }

 private:
  bool isFloat() { return elementOf(op_.getResult()).isFloat(); }
  bool hasCodes() { return isFloat() && !element_.isFloat(); }
  /// wgmma keeps few bits in a sum of codes, so it sums one step at a time.
  bool addsSteps() { return hasCodes() && target_.hasWgmma(); }

  bool trySliding() {
    if (product(window_) == 1 || !channels_.isConstant() ||
        llvm::any_of(op_.getStrides(), [](int64_t stride) { return stride != 1; }))
      return false;
    const Extents input = shapeOf(op_.getInput());
    const Extents pixels(ArrayRef(input).drop_front(op_.getBatchRank()).drop_back());
    const auto last = llvm::map_to_vector(walked_, [](const Expr& extent) { return extent - 1; });
    const Expr rows = linearize(last, pixels) + 1;
    const int64_t depth = chooseStepDepth(channels_.constant());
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
    if (!input_->isRowMajor() || mod(channels_ * bytesOf(operands_.weights), kCopyBytes) != 0)
      return false;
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
    // The loading warps have few registers, which odd channels and long indices take more of.
    const bool isCostly =
        !input_->isStrided() &&
        (mod(channels_, bytesOf(element_) == 1 ? 4 : 2) != 0 || code_.indexType().isInteger(64));
    const int64_t costlyDepth = operands_.hasPlanes() ? 16 : 64;
    const int64_t depth = likelySize(product(reduced));
    stepDepth_ = chooseStepDepth(isCostly ? std::min(depth, costlyDepth) : depth);
    steps_ = ceilDiv(product(reduced), stepDepth_);
  }

  int64_t chooseStepDepth(int64_t depth) {
    const int64_t step = chooseTileDepth(target_, depth, element_);
    if (op_.getScales()) return std::gcd(step, scaledBlock());
    return operands_.hasPlanes() ? std::max(step, paddedDepth(1, operands_.weights)) : step;
  }

  /// Totals in f64 and scales take as many registers as the sums, or more. So do the operands of a
  /// long epilogue, and those that differ from row to row where a thread holds a whole row.
  int64_t mostColumns(const Stage& stage) {
    constexpr int64_t kLongEpilogue = 14;
    if (isDeep_ || op_.getScales()) return 64;
    SmallVector<Access> accesses;
    stage.traceEpilogue(indexVariables(shapeOf(op_.getType())), accesses);
    const bool readsTile = llvm::any_of(accesses, [&](const Access& access) {
      return !access.isStore && likelySize(sizeOf(access.tensor)) > likelySize(columns_);
    });
    if (readsTile && target_.hasTensorMemory()) return operands_.hasPlanes() ? 64 : 128;
    return stage.mapWork() >= kLongEpilogue || addsSteps() ? 128 : 256;
  }

  int64_t scaledBlock() {
    return floorDiv(channels_, shapeOf(op_.getScales()).end()[-2]).constant();
  }

  /// Each plane is a matrix of its own, and so is each tap when sliding: a step that passes the
  /// last channel must find zeros there.
  void findWeights() {
    weightCounts_ = batches_;
    weightCounts_.append({operands_.weightPlanes, slides_ ? product(window_) : 1});
    weights_.emplace(stage_, op_.getWeights(), product(weightCounts_), columns_,
                     slides_ ? channels_ : shapeOf(op_.getWeights()).back(),
                     [this](const Expr& matrix, const Expr& column, const Expr& depth) {
                       Coordinates position = delinearize(matrix, weightCounts_);
                       position.end()[-2] = position.end()[-2] * columns_ + column;
                       position.back() = position.back() * channels_ + depth;
                       return position;
                     });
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

  /// Where a tile of the result starts.
  struct Corner {
    Expr batch, row, column;
  };

  Expr tapOf(const Expr& step) const {
    return slides_ ? floorDiv(step, ceilDiv(channels_, stepDepth_)) : 0;
  }
  Expr channelOf(const Expr& step) const {
    return (slides_ ? mod(step, ceilDiv(channels_, stepDepth_)) : step) * stepDepth_;
  }

  Scalar loadInput(const Corner& at, const Expr& step) {
    return input_->load(at.batch, at.row + (slides_ ? shiftOf(tapOf(step)) : 0), channelOf(step));
  }

  Scalar loadWeights(const Corner& at, const Expr& step, int64_t plane) {
    const Expr matrix =
        (at.batch * operands_.weightPlanes + plane) * weightCounts_.back() + tapOf(step);
    const Scalar tile = weights_->load(matrix, at.column, channelOf(step), true);
    if (multicasts_) {
      Operation* load = tile.value().getDefiningOp();
      if (isa<tile::TransposeOp>(load)) load = load->getOperand(0).getDefiningOp();
      load->setAttr(tile::kMulticast, code_.getUnitAttr());
    }
    return tile;
  }

  Scalar zeros() {
    const Type accumulator = isFloat() ? Type(code_.getF32Type()) : code_.getI32Type();
    return code_.constant(code_.getZeroAttr(accumulator), {tile_.rows, tile_.columns});
  }

  Scalar sumSteps(const Corner& at, const Expr& begin, const Expr& end) {
    if (operands_.hasPlanes()) return sumPlanes(at, begin, end);
    TileBuilder::Values sums = {zeros()};
    code_.loop(begin, end, sums, [&](const Expr& step) {
      const Scalar input = loadInput(at, step);
      const Scalar before = code_.wrap(sums[0]);
      const Scalar sum = code_.dot(input, loadWeights(at, step, 0), addsSteps() ? zeros() : before,
                                   target_.precision != Precision::kF32);
      sums[0] = addsSteps() ? before + sum : sum;
    });
    if (specializes_) markForSpecialization(sums[0], target_);
    return code_.wrap(sums[0]);
  }

  /// Tensor cores round toward zero, so they sum one step at a time, and ordinary additions do the
  /// rest. From tensor memory a step's sums are taken late, once the next step's planes are cut.
  Scalar sumPlanes(const Corner& at, const Expr& begin, const Expr& end) {
    const bool isLate = target_.hasTensorMemory() && specializes_;
    TileBuilder::Values sums(isLate ? 2 : 1, zeros());
    const auto add = [&](Value part, const Expr& step) {
      if (!op_.getScales()) return code_.wrap(sums[0]) + code_.wrap(part);
      Coordinates position = delinearize(at.batch, batches_);
      position.append({floorDiv(max(step, 0) * stepDepth_, scaledBlock()),
                       code_.span(kColumns, at.column, tile_.columns, columns_)});
      const Scalar scales = stage_.read(op_.getScales(), position).to(code_.getF32Type());
      return code_.multiplyAdd(code_.wrap(part), scales, code_.wrap(sums[0]));
    };
    code_.loop(begin, end, sums, [&](const Expr& step) {
      const Scalar input = loadInput(at, step);
      if (specializes_ && !input_->isStrided()) loadAhead(input);
      const auto weights =
          llvm::map_to_vector(llvm::seq(operands_.weightPlanes),
                              [&](int64_t plane) { return loadWeights(at, step, plane); });
      const auto planes = planesOf(input);
      if (isLate) sums[0] = add(sums[1], step - 1);
      const Scalar part = code_.dotOfPlanes(planes, weights);
      sums.back() = isLate ? part : add(part, step);
    });
    if (specializes_) markForSpecialization(sums[0], target_);
    return isLate ? add(sums[1], end - 1) : code_.wrap(sums[0]);
  }

  Scalar sumInStretches(const Corner& at) {
    const int64_t steps = kStretchDepth / stepDepth_;
    TileBuilder::Values total = {zeros().to(code_.getF64Type())};
    code_.loop(0, ceilDiv(steps_, steps), total, [&](const Expr& stretch) {
      const Scalar sums = sumSteps(at, stretch * steps, min((stretch + 1) * steps, steps_));
      total[0] = code_.wrap(total[0]) + sums.to(code_.getF64Type());
    });
    return code_.wrap(total[0]).to(code_.getF32Type());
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

    const Corner corner = {batch, row, column};
    finisher_->finish(batch, row, column,
                      isDeep_ ? sumInStretches(corner) : sumSteps(corner, 0, steps_));
  }

  StageEmitter& stage_;
  TileBuilder& code_;
  const GpuTarget& target_;
  GemmOp op_;
  int64_t siblings_;
  GemmOperands operands_;
  Type element_;
  Extents walked_;  ///< The dimensions that the product's rows count.
  Expr columns_;
  Extents batches_;
  Extents window_;
  Expr channels_;
  Extents weightCounts_;  ///< The batch's dimensions, planes and taps.
  Expr rows_;
  Expr steps_;
  int64_t stepDepth_ = 0;
  bool slides_ = false;
  bool isDeep_ = false;
  bool specializes_ = false;
  bool multicasts_ = false;
  GemmTile tile_ = {};
  Extents grid_;
  std::optional<Matrices> input_, weights_;
  std::optional<TileFinisher> finisher_;
};

}  // namespace

Part planGemm(StageEmitter& stage, const GpuTarget& target, ArrayRef<StageEmitter> siblings) {
  const auto emitter = std::make_shared<GemmEmitter>(stage, target, siblings);
  return emitter->plan(emitter);
}

void loadAhead(Scalar tile) {
  tile.value().getDefiningOp()->setAttr(tile::kPartition, tile.builder().getStringAttr("load"));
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
