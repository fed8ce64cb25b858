// Attention in one pass over the keys, with a running maximum and sum for each query.

#include <numbers>

#include "compiler/gpu/kernels/gemm_tile.h"
#include "compiler/gpu/kernels/tile_finisher.h"

namespace heddle::gpu {

using namespace mlir;
using namespace graph;

namespace {

class AttentionEmitter {
 public:
  AttentionEmitter(StageEmitter& stage, const GpuTarget& target)
      : stage_(stage),
        code_(stage.code()),
        target_(target),
        op_(cast<AttentionOp>(stage.stage().anchor())),
        element_(elementOf(op_.getQueries())),
        batches_(shapeOf(op_.getQueries())),
        depth_(paddedDepth(batches_.pop_back_val().constant(), element_)),
        queryCount_(batches_.pop_back_val()),
        keyCount_(shapeOf(op_.getKeys())[batches_.size()]),
        width_(std::max(coveringSize(shapeOf(op_.getValues()).back(), 256), int64_t{16})),
        queries_(matricesOf(op_.getQueries(), false)),
        keys_(matricesOf(op_.getKeys(), false)),
        values_(matricesOf(op_.getValues(), true)),
        tile_(chooseScoreTile()),
        finisher_(stage, target, std::ssize(batches_), {tile_[kRows], width_}) {
    queries_.open({tile_[kRows], depth_});
    keys_.open({tile_[kColumns], depth_});
    values_.open({width_, tile_[kColumns]});
    finisher_.open();
  }

  Part plan(const std::shared_ptr<AttentionEmitter>& self) const {
    return {product(batches_) * ceilDiv(queryCount_, tile_[kRows]),
            [self](const Expr& unit) { self->emit(unit); },
            target_.tuning.warps.value_or(tile_[kRows] > 64 ? 8 : 4),
            target_.tuning.persistent.value_or(false)};
  }

 private:
  enum Running : uint8_t { kPeak, kTotal, kSums };

  Coordinates positionOf(const Expr& batch, const Expr& row, const Expr& column) const {
    Coordinates position = delinearize(batch, batches_);
    position.append({row, column});
    return position;
  }

  Matrices matricesOf(Value tensor, bool transposed) {
    const Extents shape = shapeOf(tensor);
    const Expr& rows = shape[batches_.size() + (transposed ? 1 : 0)];
    const Expr& columns = shape[batches_.size() + (transposed ? 0 : 1)];
    return {stage_,
            tensor,
            product(batches_),
            rows,
            columns,
            [this, transposed](const Expr& batch, const Expr& row, const Expr& column) {
              return transposed ? positionOf(batch, column, row) : positionOf(batch, row, column);
            }};
  }

  /// Queries by keys. Scores, weights and sums must fit the registers together.
  TileShape chooseScoreTile() {
    const bool isNarrow = bytesOf(element_) == 2;
    const bool isRoomy = isNarrow && target_.hasTma() && op_.getExtras().empty();
    const bool fills =
        target_.hasTensorMemory() ||
        likelySize(product(batches_) * ceilDiv(queryCount_, 128)) >= target_.multiprocessors() / 2;
    const int64_t keys = coveringSize(keyCount_, isRoomy ? 128 : isNarrow ? 64 : 32);
    return {
        target_.tuning.tileM.value_or(isNarrow && fills && likelySize(queryCount_) > 64 ? 128 : 64),
        target_.tuning.tileK.value_or(std::max(keys, int64_t{16}))};
  }

  Scalar real(double value, TileShape shape) {
    return code_.constant(code_.getF32FloatAttr(value), shape);
  }

  Scalar dot(Scalar a, Scalar b, Scalar sums) {
    return code_.dot(a, b, sums, target_.precision != Precision::kF32);
  }

  /// Minus infinity for keys beyond the last.
  Scalar logitsOf(const Expr& batch, const Expr& firstQuery, const Expr& firstKey, Scalar scores) {
    const Expr rows = code_.span(kRows, firstQuery, tile_[kRows], queryCount_);
    const Expr columns = code_.span(kColumns, firstKey, tile_[kColumns], keyCount_);
    SmallVector<Value> arguments = {scores.to(op_.getBody().getArgument(0).getType())};
    for (const Value extra : op_.getExtras())
      arguments.push_back(stage_.read(extra, positionOf(batch, rows, columns)));
    const Scalar logits = stage_.apply(op_.getBody(), arguments).to(scores.element());
    return code_.where(code_.maskOf(columns), code_.spread(logits, tile_), real(-INFINITY, tile_));
  }

  void absorb(Scalar logits, Scalar values, TileBuilder::Values& running) {
    const Scalar before = code_.wrap(running[kPeak]);
    const Scalar peak = maximum(before, code_.reduce(logits, kColumns, Combiner::Max));
    // While every key so far is masked, subtracting the peak would give NaN.
    const Scalar origin = select(peak == -INFINITY, peak.like(0), peak);
    const double scale = op_.getBeta().convertToDouble() * std::numbers::log2e;
    const Scalar weights = ((logits - code_.spread(origin, tile_)) * scale).apply<math::Exp2Op>();
    const Scalar decay = ((before - origin) * scale).apply<math::Exp2Op>();
    running[kPeak] = peak;
    running[kTotal] =
        code_.wrap(running[kTotal]) * decay + code_.reduce(weights, kColumns, Combiner::Add);
    running[kSums] = dot(weights.to(element_), values,
                         code_.combine(Combiner::Mul, code_.wrap(running[kSums]), decay));
  }

  void emit(const Expr& unit) {
    const Coordinates at =
        delinearize(unit, {product(batches_), ceilDiv(queryCount_, tile_[kRows])});
    const Expr& batch = at[0];
    const Expr firstQuery = at[1] * tile_[kRows];
    const Scalar queries = queries_.load(batch, firstQuery, 0);
    const TileShape column = {tile_[kRows], 1};
    TileBuilder::Values running = {real(-INFINITY, column), real(0, column),
                                   real(0, {tile_[kRows], width_})};
    code_.loop(0, ceilDiv(keyCount_, tile_[kColumns]), running, [&](const Expr& step) {
      const Expr firstKey = step * tile_[kColumns];
      const Scalar keys = keys_.load(batch, firstKey, 0, true);
      const Scalar logits =
          logitsOf(batch, firstQuery, firstKey, dot(queries, keys, real(0, tile_)));
      absorb(logits, values_.load(batch, 0, firstKey, true), running);
    });
    if (target_.hasTma() && target_.tuning.specialize && keys_.isStrided())
      markForSpecialization(running[kSums], target_);

    // Over no keys the result is 0.
    Scalar inverse = 1 / code_.wrap(running[kTotal]);
    if (!provablyAtMost(1, keyCount_))
      inverse = code_.where(code_.index(keyCount_) > 0, inverse, inverse.like(0));
    finisher_.finish(batch, firstQuery, 0,
                     code_.combine(Combiner::Mul, code_.wrap(running[kSums]), inverse));
  }

  StageEmitter& stage_;
  TileBuilder& code_;
  const GpuTarget& target_;
  AttentionOp op_;
  Type element_;
  Extents batches_;
  int64_t depth_;
  Expr queryCount_, keyCount_;
  int64_t width_;
  Matrices queries_, keys_;
  Matrices values_;  ///< Transposed, as the right side of a product is.
  TileShape tile_;
  TileFinisher finisher_;
};

}  // namespace

Part planAttention(StageEmitter& stage, const GpuTarget& target) {
  const auto emitter = std::make_shared<AttentionEmitter>(stage, target);
  return emitter->plan(emitter);
}

}  // namespace heddle::gpu
