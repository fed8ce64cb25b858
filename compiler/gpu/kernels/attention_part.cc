// Attention in one pass over the keys, with a running maximum and sum for each query.

#include <numbers>

#include "compiler/dialects/cuda/dialect.h"
#include "compiler/gpu/kernels/attention.h"
#include "compiler/gpu/kernels/gemm_tile.h"
#include "compiler/gpu/kernels/planes.h"
#include "compiler/gpu/kernels/tile_finisher.h"

namespace heddle::gpu {

using namespace mlir;
using namespace graph;

namespace {

/// The weight of a logit, where one of `peak` has a weight of 1.
Scalar weightOf(TileBuilder& code, Scalar logit, Scalar peak, double beta) {
  // While every key so far is masked, subtracting the peak would give NaN.
  const auto [x, origin] = code.align(logit, select(peak == -INFINITY, peak.like(0), peak));
  return ((x - origin) * (beta * std::numbers::log2e)).apply<math::Exp2Op>();
}

/// Runs `body` for each of `count` blocks that `isVisible`. A branch in the loop would keep its
/// loads and products from running ahead, so the loop steps through the set bits of a word. Beyond
/// 64 blocks, a bit stands for several.
void loopOverVisible(TileBuilder& code, const Expr& count, TileBuilder::Values& carried,
                     function_ref<Scalar(const Expr&)> isVisible,
                     function_ref<void(const Expr&)> body) {
  constexpr int64_t kBits = 64;
  const Type word = code.getI64Type();
  const Expr group = provablyAtMost(count, kBits) ? 1 : max(ceilDiv(count, kBits), 1);
  const auto bitOf = [&](const Expr& block) { return code.index(floorDiv(block, group)).to(word); };
  TileBuilder::Values bits = {code.constant(code.getZeroAttr(word))};
  code.loop(0, count, bits, [&](const Expr& block) {
    bits[0] = code.wrap(bits[0]) | (isVisible(block).to(word) << bitOf(block));
  });
  // The last bit may stand for fewer blocks.
  const Scalar all = code.wrap(bits[0]);
  const Scalar hasLast = ((all >> bitOf(max(count - 1, 0))) & 1).to(code.indexType());
  const Scalar steps = all.apply<math::CtPopOp>().to(code.indexType()) * code.index(group) -
                       hasLast * code.index(mod(-count, group));

  carried.push_back(all);
  const int64_t most = std::max<int64_t>(count.range().high, 1);
  code.loop(0, code.bind(steps, {0, most}), carried, [&](const Expr& step) {
    const Scalar left = code.wrap(carried.pop_back_val());
    const Scalar inGroup = code.index(mod(step, group));
    const Scalar first = left.apply<math::CountTrailingZerosOp>().to(code.indexType());
    body(code.bind(first * code.index(group) + inGroup, {0, most - 1}));
    carried.push_back(select(inGroup == code.index(group - 1), left & (left - 1), left));
  });
  carried.pop_back();
}

/// With several parts, they take the blocks of keys in turn, so that all have a share of a cache
/// that is partly filled.
template <typename Op>
class AttentionEmitter {
 public:
  static constexpr bool kHasParts = std::is_same_v<Op, AttentionPartsOp>;

  AttentionEmitter(StageEmitter& stage, const GpuTarget& target)
      : stage_(stage),
        code_(stage.code()),
        target_(target),
        op_(cast<Op>(stage.stage().anchor())),
        element_(elementOf(op_.getQueries())),
        batches_(ArrayRef<Expr>(shapeOf(op_.getQueries())).drop_back(2)),
        queryCount_(shapeOf(op_.getQueries())[batches_.size()]),
        keyCount_(shapeOf(op_.getKeys())[batches_.size()]),
        tile_(target, op_),
        scores_{tile_.queries, tile_.keys},
        grid_{product(batches_), ceilDiv(queryCount_, tile_.queries),
              kHasParts ? shapeOf(op_.getType()).end()[-2] : 1},
        queries_(matricesOf(op_.getQueries(), false)),
        keys_(matricesOf(op_.getKeys(), false)),
        values_(matricesOf(op_.getValues(), true)) {
    if (tile_.hasPlanes) {
      for (Matrices* matrices : {&queries_, &keys_, &values_}) matrices->usePointers();
    }
    queries_.open({tile_.queries, tile_.depth});
    keys_.open({tile_.keys, tile_.depth});
    values_.open({tile_.width, tile_.keys});
    if (kHasParts) return;
    finisher_.emplace(stage, target, std::ssize(batches_), TileShape{tile_.queries, tile_.width});
    finisher_->open();
  }

  static Part plan(StageEmitter& stage, const GpuTarget& target) {
    const auto self = std::make_shared<AttentionEmitter>(stage, target);
    GemmOperands operands = {self->element_, self->element_};
    if (self->tile_.hasPlanes) operands = {self->element_, stage.code().getBF16Type(), kPlanes};
    return {.units = product(self->grid_),
            .emit = [self](const Expr& unit) { self->emit(unit); },
            .warps = self->tile_.warps,
            .persistent = target.tuning.persistent.value_or(false),
            .products = {operands.weights, operands.passes(target)}};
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

  Scalar real(double value, TileShape shape) {
    return code_.constant(code_.getF32FloatAttr(value), shape);
  }

  /// A side of a product: the tile itself, or its planes.
  using Operand = SmallVector<Scalar, kPlanes>;

  Operand operandOf(Scalar tile) {
    if (!tile_.hasPlanes) return {tile.to(element_)};
    return llvm::to_vector<kPlanes>(planesOf(tile));
  }

  Operand loaded(Scalar tile) {
    const Operand operand = operandOf(tile);
    if (tile_.hasPlanes) llvm::for_each(operand, loadAhead);
    return operand;
  }

  /// Without `sums`, they start at zero.
  Scalar dot(const Operand& a, const Operand& b, std::optional<Scalar> sums = std::nullopt) {
    if (tile_.hasPlanes) {
      const Scalar part = code_.dotOfPlanes(a, b);
      return sums ? *sums + part : part;
    }
    return code_.dot(a[0], b[0], sums ? *sums : real(0, scores_),
                     target_.precision != Precision::kF32);
  }

  /// Minus infinity for keys beyond the last.
  Scalar logitsOf(const Expr& batch, const Expr& firstQuery, const Expr& firstKey, Scalar scores) {
    const Expr rows = code_.span(kRows, firstQuery, tile_.queries, queryCount_);
    const Expr columns = code_.span(kColumns, firstKey, tile_.keys, keyCount_);
    SmallVector<Value> arguments = {scores.to(op_.getBody().getArgument(0).getType())};
    for (const Value extra : op_.getExtras())
      arguments.push_back(stage_.read(extra, positionOf(batch, rows, columns)));
    const Scalar logits = stage_.apply(op_.getBody(), arguments).to(scores.element());
    return code_.where(code_.maskOf(columns), code_.spread(logits, scores_),
                       real(-INFINITY, scores_));
  }

  void absorb(Scalar logits, const Operand& values, TileBuilder::Values& running) {
    const double beta = op_.getBeta().convertToDouble();
    const Scalar before = code_.wrap(running[kPeak]);
    const Scalar peak = maximum(before, code_.reduce(logits, kColumns, Combiner::Max));
    const Scalar weights = weightOf(code_, logits, peak, beta);
    const Scalar decay = weightOf(code_, before, peak, beta);
    running[kPeak] = peak;
    running[kTotal] =
        code_.wrap(running[kTotal]) * decay + code_.reduce(weights, kColumns, Combiner::Add);
    const Operand narrow = operandOf(weights);
    running[kSums] =
        dot(narrow, values, code_.combine(Combiner::Mul, code_.wrap(running[kSums]), decay));
  }

  void emit(const Expr& unit) {
    const Coordinates at = delinearize(unit, grid_);
    const Expr& batch = at[0];
    const bool skips = op_.getVisible() && *op_.getBlock() == ArrayRef<int64_t>(scores_);
    // Under a causal mask the last queries take longest, so they start first.
    const Expr queryTile = skips ? grid_[1] - 1 - at[1] : at[1];
    const Expr firstQuery = queryTile * tile_.queries;
    const Scalar asked = queries_.load(batch, firstQuery, 0);
    // Beside eight other warps, the loading ones have too few registers for this tile.
    const Operand queries = tile_.warps > 4 ? operandOf(asked) : loaded(asked);
    const TileShape column = {tile_.queries, 1};
    TileBuilder::Values running = {real(-INFINITY, column), real(0, column),
                                   real(0, {tile_.queries, tile_.width})};
    const Expr steps = ceilDiv(ceilDiv(keyCount_, tile_.keys) - at[2], grid_[2]);
    const auto blockOf = [&](const Expr& step) { return step * grid_[2] + at[2]; };
    const auto attend = [&](const Expr& step) {
      const Expr firstKey = blockOf(step) * tile_.keys;
      const Operand keys = loaded(keys_.load(batch, firstKey, 0, true));
      const Scalar logits = logitsOf(batch, firstQuery, firstKey, dot(queries, keys));
      absorb(logits, loaded(values_.load(batch, 0, firstKey, true)), running);
    };
    if (skips) {
      const auto isVisible = [&](const Expr& step) {
        return stage_.read(op_.getVisible(), positionOf(batch, queryTile, blockOf(step)));
      };
      loopOverVisible(code_, steps, running, isVisible, attend);
    } else {
      code_.loop(0, steps, running, attend);
    }
    if (tile_.hasPlanes ||
        (target_.hasTma() && target_.tuning.specialize && keys_.isStrided() && !tile_.isThin))
      markForSpecialization(running[kSums], target_);

    // Over no keys the result is 0.
    if (!provablyAtMost(1, keyCount_)) {
      const Scalar isEmpty = code_.index(keyCount_) == 0;
      running[kPeak] = code_.where(isEmpty, real(0, column), code_.wrap(running[kPeak]));
      running[kTotal] = code_.where(isEmpty, real(1, column), code_.wrap(running[kTotal]));
    }
    if (kHasParts) return storePart(batch, firstQuery, at[2], running);
    const Scalar inverse = 1 / code_.wrap(running[kTotal]);
    finisher_->finish(batch, firstQuery, 0,
                      code_.combine(Combiner::Mul, code_.wrap(running[kSums]), inverse));
  }

  void storePart(const Expr& batch, const Expr& firstQuery, const Expr& part,
                 const TileBuilder::Values& running) {
    const Expr rows = code_.span(kRows, firstQuery, tile_.queries, queryCount_);
    const auto store = [&](const Expr& column, Running what) {
      Coordinates position = positionOf(batch, rows, part);
      position.push_back(column);
      stage_.finish(position, code_.maskOf(rows + column), code_.wrap(running[what]));
    };
    const Expr width = shapeOf(op_.getValues()).back();
    store(code_.span(kColumns, 0, tile_.width, width), kSums);
    store(width + kPeak, kPeak);
    store(width + kTotal, kTotal);
  }

  StageEmitter& stage_;
  TileBuilder& code_;
  const GpuTarget& target_;
  Op op_;
  Type element_;
  Extents batches_;
  Expr queryCount_, keyCount_;
  AttentionTile tile_;
  TileShape scores_;
  Extents grid_;  ///< Batches, tiles of queries, and parts.
  Matrices queries_, keys_;
  Matrices values_;  ///< Transposed, as the right side of a product is.
  std::optional<TileFinisher> finisher_;
};

}  // namespace

Part planAttention(StageEmitter& stage, const GpuTarget& target) {
  return isa<AttentionOp>(stage.stage().anchor())
             ? AttentionEmitter<AttentionOp>::plan(stage, target)
             : AttentionEmitter<AttentionPartsOp>::plan(stage, target);
}

// A block takes one query.
Part planMergeParts(StageEmitter& stage) {
  auto op = cast<MergePartsOp>(stage.stage().anchor());
  TileBuilder& code = stage.code();
  Extents queries = shapeOf(op.getType());
  const Expr width = queries.pop_back_val();
  const Expr count = shapeOf(op.getParts()).end()[-2];
  return {product(queries), [=, &stage, &code](const Expr& query) mutable {
            const Expr parts = code.span(kRows, 0, coveringSize(count, INT32_MAX), count);
            const Expr columns = code.span(kColumns, 0, coveringSize(width, INT32_MAX), width);
            Coordinates position = delinearize(query, queries);
            const auto read = [&](const Expr& column) {
              Coordinates at = position;
              at.append({parts, column});
              return stage.read(op.getParts(), at);
            };
            const Scalar peaks =
                code.where(code.maskOf(parts), read(width), read(width).like(-INFINITY));
            const Scalar weights = weightOf(code, peaks, code.reduce(peaks, kRows, Combiner::Max),
                                            op.getBeta().convertToDouble());
            const auto sumOf = [&](const Expr& column) {
              return code.reduce(code.combine(Combiner::Mul, read(column), weights), kRows,
                                 Combiner::Add);
            };
            const Scalar inverse = 1 / sumOf(width + 1);
            const Scalar merged = code.combine(Combiner::Mul, sumOf(columns), inverse);
            position.push_back(columns);
            stage.finish(position, code.maskOf(columns), merged);
          }};
}

}  // namespace heddle::gpu
