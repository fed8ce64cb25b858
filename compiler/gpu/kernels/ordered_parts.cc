// Scans and sorts. Each element has one writer, so they need no atomics and give the same answer
// every time.

#include "compiler/dialects/cuda/dialect.h"
#include "compiler/gpu/kernels/orders.h"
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
    if (picksEntries(op_)) return {rows, [*this](const Expr& row) mutable { emitPicking(row); }};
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

  Entries entries(const Expr& row, const Expr& index, TileShape tile) {
    Coordinates position = delinearize(row, rows_);
    position.push_back(index);
    const Scalar key = sortKey(stage_->read(op_.getInput(), position), op_.getDescending());
    return {code().spread(key, tile),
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

/// A chunk of one row of a radix sort's items.
struct Chunk {
  static Extents gridOf(Value items) {
    const Extents shape = shapeOf(items);
    return {shape[0], floorDiv(shape[1], CountDigitsOp::kChunk)};
  }

  Expr row;
  Expr counters;  ///< Its place among the counts, with a row for each digit.
  Scalar items;
  Scalar hits;  ///< 1 where the column's item has the row's digit.
};

Chunk readChunk(StageEmitter& stage, Value items, const Expr& unit) {
  TileBuilder& code = stage.code();
  const Extents grid = Chunk::gridOf(items);
  const Coordinates at = delinearize(unit, grid);
  const Expr lanes = code.span(kColumns, 0, CountDigitsOp::kChunk, CountDigitsOp::kChunk);
  const Expr digits = code.span(kRows, 0, CountDigitsOp::kDigits, CountDigitsOp::kDigits);
  const Scalar read = stage.read(items, {at[0], at[1] * CountDigitsOp::kChunk + lanes});
  const Type i32 = code.getI32Type();
  const auto [own, digit] =
      code.align((read >> 32).to(i32) & (CountDigitsOp::kDigits - 1), code.index(digits).to(i32));
  return {at[0], digits * grid[1] + at[1], read, (own == digit).to(i32)};
}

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

Part planCountDigits(StageEmitter& stage) {
  const Value items = cast<CountDigitsOp>(stage.stage().anchor()).getItems();
  return {product(Chunk::gridOf(items)), [=, &stage](const Expr& unit) {
            const Chunk chunk = readChunk(stage, items, unit);
            stage.finish({chunk.row, chunk.counters}, {},
                         stage.code().reduce(chunk.hits, kColumns, Combiner::Add));
          }};
}

// The items of a chunk that have one digit go to one run of the result, in their order.
Part planSortDigits(StageEmitter& stage) {
  auto op = cast<SortDigitsOp>(stage.stage().anchor());
  TileBuilder& code = stage.code();
  return {
      product(Chunk::gridOf(op.getItems())), [=, &stage, &code](const Expr& unit) mutable {
        const Chunk chunk = readChunk(stage, op.getItems(), unit);
        const Scalar ends = stage.read(op.getEnds(), {chunk.row, chunk.counters});
        const Scalar starts = ends - code.reduce(chunk.hits, kColumns, Combiner::Add);
        const Scalar places =
            code.combine(Combiner::Add, starts - 1, code.scan(chunk.hits, kColumns, Combiner::Add));
        const Scalar place = code.reduce(places * chunk.hits, kRows, Combiner::Add);

        const Scalar key = (chunk.items >> 32).to(code.getI32Type());
        const Scalar next = key.apply<arith::ShRUIOp>(key.like(CountDigitsOp::kDigitBits)) |
                            (key << (32 - CountDigitsOp::kDigitBits));
        stage.finish({chunk.row, code.bind(place, {0, shapeOf(op.getType())[1].range().high - 1})},
                     {}, (next.to(code.getI64Type()) << 32) | (chunk.items & UINT32_MAX));
      }};
}

}  // namespace heddle::gpu
