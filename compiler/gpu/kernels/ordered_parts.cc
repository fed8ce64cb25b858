// The primitives whose results depend on an order: scan, sort and scatter. Each element has one
// writer, so they need no atomics and give the same answer every time.

#include "compiler/gpu/kernels/parts.h"

namespace heddle::gpu {

using namespace mlir;
using namespace graph;

namespace {

constexpr int64_t kChunk = 512;
// A block shares a scan that is this long, unless there are enough to give each thread its own.
constexpr int64_t kMinSharedScan = 64;
constexpr int64_t kScansThatFill = 4096;

constexpr TileShape kRankingTile = {32, 32};
// Picking one entry takes a block about as long as the GPU takes to compare this many pairs for
// each entry of the row. Beyond `kRowsThatFill`, blocks wait for each other.
constexpr int64_t kPairsForEachPick = 2500;
constexpr int64_t kRowsThatFill = 512;

class SortEmitter {
 public:
  explicit SortEmitter(StageEmitter& stage)
      : stage_(&stage),
        op_(cast<SortOp>(stage.stage().anchor())),
        rows_(shapeOf(op_.getInput())),
        length_(rows_.pop_back_val()),
        kept_(shapeOf(op_.getType()).back()) {}

  Part plan() {
    const Expr rows = product(rows_);
    if (likelySize(kept_) * kPairsForEachPick <
        std::min(likelySize(rows), kRowsThatFill) * likelySize(length_)) {
      return {rows, [*this](const Expr& row) mutable { emitPicking(row); }};
    }
    const TileShape tile = {coveringSize(length_, kRankingTile[kRows]),
                            coveringSize(length_, kRankingTile[kColumns])};
    const Extents grid = {rows, ceilDiv(length_, tile[kRows])};
    return {product(grid), [=, *this](const Expr& unit) mutable {
              const Coordinates at = delinearize(unit, grid);
              emitRanking(at[0], at[1] * tile[kRows], tile);
            }};
  }

 private:
  struct Entries {
    Scalar key;
    Scalar index;
  };

  TileBuilder& code() const { return stage_->code(); }

  /// Keys are integers that ascend in the wanted order, which makes it total even with NaNs.
  Entries entries(const Expr& row, const Expr& index, TileShape tile) {
    Coordinates position = delinearize(row, rows_);
    position.push_back(index);
    Scalar key = stage_->read(op_.getInput(), position);
    if (key.isFloat()) {
      // Adding zero makes -0 equal to +0.
      const Scalar real = key.to(accumulatorFor(key.element())) + 0.0;
      const Scalar bits = real.bitcast(keyType());
      key = select(bits < 0, bits ^ bits.constant(identityOf(Combiner::Min, keyType())), bits);
    }
    key = key.to(keyType());
    return {code().spread(op_.getDescending() ? ~key : key, tile),
            code().spread(code().index(index).to(code().getI32Type()), tile)};
  }

  Type keyType() { return code().getIntegerType(bytesOf(elementOf(op_.getInput())) > 4 ? 64 : 32); }

  static Scalar precedes(const Entries& a, const Entries& b) {
    return (a.key < b.key) | ((a.key == b.key) & (a.index < b.index));
  }

  void put(const Expr& row, const Expr& place, Scalar index, Value mask) {
    code().store(stage_->pointerTo(op_), row * kept_ + place, index, mask);
  }

  /// An entry's place is the number of entries that precede it.
  void emitRanking(const Expr& row, const Expr& first, TileShape tile) {
    const Expr own = code().span(kRows, first, tile[kRows], length_);
    const Entries mine = entries(row, own, tile);
    TileBuilder::Values counts = {mine.index.like(0)};
    code().loop(0, ceilDiv(length_, tile[kColumns]), counts, [&](const Expr& step) {
      const Expr other = code().span(kColumns, step * tile[kColumns], tile[kColumns], length_);
      const Value before =
          code().both(precedes(entries(row, other, tile), mine), code().maskOf(other));
      counts[0] = code().wrap(counts[0]) + code().wrap(before).to(code().getI32Type());
    });
    const Scalar place = code().reduce(code().wrap(counts[0]), kColumns, Combiner::Add);
    const auto [wide, limit] = code().align(place.to(code().indexType()), code().index(kept_));
    put(row, code().bind(place, {0, kMaxDimension}), code().index(own).to(code().getI32Type()),
        code().both(wide < limit, code().maskOf(own)));
  }

  /// Finds the first entry after the last one found, as often as entries are kept.
  void emitPicking(const Expr& row) {
    const TileShape tile = {1, coveringSize(length_, 2 * kChunk)};
    const auto extreme = [&](Combiner combiner, TileShape shape) -> TileBuilder::Values {
      return {code().constant(identityOf(combiner, keyType()), shape),
              code().constant(identityOf(combiner, code().getI32Type()), shape)};
    };
    const auto spread = [&](const TileBuilder::Values& pair) -> Entries {
      return {code().spread(pair[0], tile), code().spread(pair[1], tile)};
    };
    TileBuilder::Values found = extreme(Combiner::Max, {1, 1});
    code().loop(0, kept_, found, [&](const Expr& place) {
      TileBuilder::Values best = extreme(Combiner::Min, tile);
      code().loop(0, ceilDiv(length_, tile[kColumns]), best, [&](const Expr& step) {
        const Expr index = code().span(kColumns, step * tile[kColumns], tile[kColumns], length_);
        const Entries next = entries(row, index, tile);
        const Scalar isNew = precedes(spread(found), next);
        const Value better =
            code().both(isNew & precedes(next, spread(best)), code().maskOf(index));
        best = {code().where(better, next.key, code().wrap(best[0])),
                code().where(better, next.index, code().wrap(best[1]))};
      });
      const Entries lanes = spread(best);
      found[0] = code().reduce(lanes.key, kColumns, Combiner::Min);
      const Scalar tied = select(lanes.key == code().spread(found[0], tile), lanes.index,
                                 lanes.index.like(INT32_MAX));
      found[1] = code().reduce(tied, kColumns, Combiner::Min);
      put(row, place, code().wrap(found[1]), {});
    });
  }

  StageEmitter* stage_;
  SortOp op_;
  Extents rows_;
  Expr length_, kept_;
};

}  // namespace

Part planScan(StageEmitter& stage) {
  auto op = cast<ScanOp>(stage.stage().anchor());
  TileBuilder& code = stage.code();
  const size_t axis = op.getAxis();
  const Combiner combiner = op.getCombiner();
  const Type accumulator = accumulatorFor(elementOf(op));
  const TypedAttr identity = identityOf(combiner, accumulator);
  Extents lines = shapeOf(op.getType());
  const Expr length = std::exchange(lines[axis], 1);
  const int64_t chunk =
      likelySize(length) >= kMinSharedScan && likelySize(product(lines)) < kScansThatFill
          ? coveringSize(length, kChunk)
          : 1;
  const auto emit = [=, input = op.getInput(), &stage, &code](const Patch& patch) {
    TileBuilder::Values total = {code.constant(identity, patch.shape)};
    code.loop(0, ceilDiv(length, chunk), total, [&](const Expr& step) {
      Coordinates at = patch.position;
      at[axis] = code.span(kColumns, step * chunk, chunk, length);
      const Value inside = code.maskOf(at[axis]);
      Scalar next =
          code.where(inside, stage.read(input, at).to(accumulator), code.constant(identity));
      if (chunk > 1) next = code.spread(next, {1, chunk});
      const Scalar before = code.wrap(total[0]);
      const Scalar running =
          code.combine(combiner, before, chunk > 1 ? code.scan(next, kColumns, combiner) : next);
      stage.finish(at, code.both(patch.mask, inside), running);
      total[0] = chunk > 1 ? code.combine(combiner, before, code.reduce(next, kColumns, combiner))
                           : running;
    });
  };
  if (chunk == 1) return overElements(code, lines, accumulator, emit);
  return {product(lines), [=](const Expr& line) { emit({delinearize(line, lines), {}, {1, 1}}); }};
}

Part planSort(StageEmitter& stage) { return SortEmitter(stage).plan(); }

// Each element of the result looks through the updates that could land on it, in their order.
Part planScatter(StageEmitter& stage) {
  auto op = cast<ScatterOp>(stage.stage().anchor());
  TileBuilder& code = stage.code();
  const auto axes = llvm::to_vector(op.getAxes());
  auto ascending = axes;
  llvm::sort(ascending);
  const Extents updates = shapeOf(op.getUpdates());
  const auto counts = llvm::map_to_vector(ascending, [&](int64_t axis) { return updates[axis]; });
  return overElements(
      code, shapeOf(op.getType()), elementOf(op), [=, &stage, &code](const Patch& patch) mutable {
        TileBuilder::Values result = {
            code.spread(stage.read(op.getBase(), patch.position), patch.shape)};
        code.loops(counts, result, [&](ArrayRef<Expr> steps) {
          Coordinates at = patch.position;
          for (auto [axis, step] : llvm::zip_equal(ascending, steps)) at[axis] = step;
          Value lands;
          for (auto [axis, indices] : llvm::zip_equal(axes, op.getIndices())) {
            const Scalar target = stage.read(indices, at).to(code.indexType());
            const auto [there, here] = code.align(target, code.index(patch.position[axis]));
            lands = code.both(lands, there == here);
          }
          code.guarded(lands, [&] {
            const Scalar old = code.wrap(result[0]);
            Scalar update = stage.read(op.getUpdates(), at);
            if (op.getCombiner()) update = code.combine(*op.getCombiner(), old, update);
            result[0] = code.spread(code.where(lands, update, old), patch.shape);
          });
        });
        stage.finish(patch.position, patch.mask, code.wrap(result[0]));
      });
}

}  // namespace heddle::gpu
