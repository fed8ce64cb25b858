// Attention in one pass over the keys, with a running maximum and sum for each query. A block of
// scores lives in scratch memory, and both products are outer products on a register tile.

#include <numbers>

#include "compiler/cpu/nests/attention.h"
#include "compiler/cpu/nests/nests.h"
#include "compiler/cpu/vector/gemm_tile.h"
#include "compiler/cpu/vector/loop_nest.h"
#include "compiler/nests/row_invariance.h"
#include "compiler/nests/scalar_math.h"

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

namespace {

constexpr int64_t kUnrolledSteps = 4;
// One shuffle works within this many lanes.
constexpr int64_t kQuad = 4;

class AttentionNest {
 public:
  explicit AttentionNest(StageEmitter& stage)
      : stage_(stage),
        code_(stage.code()),
        op_(cast<AttentionOp>(stage.stage().anchor())),
        tiling_(code_.target(), op_),
        real_(code_.getF32Type()),
        lanes_(code_.target().lanes()),
        width_(tiling_.vectors * lanes_),
        batches_(shapeOf(op_.getQueries())),
        depth_(batches_.pop_back_val().constant()),
        queryCount_(batches_.pop_back_val()),
        keyCount_(shapeOf(op_.getKeys())[batches_.size()]),
        features_(shapeOf(op_.getValues()).back().constant()),
        panels_(llvm::divideCeil(features_, width_)) {
    // One tile of queries cannot repay a copy.
    const bool isOneTile = provablyAtMost(queryCount_, tiling_.rows);
    // Dots add in another order than tiles do.
    usesDots_ =
        isOneTile && depth_ % lanes_ == 0 && liesByRows(op_.getKeys()) && !isRowInvariant(op_);
    readsKeys_ =
        usesDots_ || (isOneTile && mod(keyCount_, width_) == 0 && !liesByRows(op_.getKeys()));
    readsValues_ = isOneTile && features_ % width_ == 0 && liesByRows(op_.getValues());
    queries_ = allocate(code_, {tiling_.queries, depth_}, real_);
    keys_ = allocate(code_, {tiling_.keys / width_, depth_, width_}, real_);
    values_ = allocate(code_, {panels_, tiling_.keys, width_}, real_);
    scores_ = allocate(code_, {tiling_.rows, tiling_.keys + lanes_}, real_);
    sums_ = allocate(code_, {tiling_.queries, panels_ * width_}, real_);
    running_ = allocate(code_, {tiling_.queries, kRunningCount, lanes_}, real_);
  }

  Expr units() const { return product(batches_) * ceilDiv(queryCount_, tiling_.queries); }

  void emit(const Expr& unit) {
    const Coordinates at =
        delinearize(unit, {product(batches_), ceilDiv(queryCount_, tiling_.queries)});
    batch_ = llvm::map_to_vector<4>(delinearize(at[0], batches_),
                                    [&](const Expr& index) { return pin(index); });
    firstQuery_ = pin(at[1]) * tiling_.queries;
    rows_ = pin(min(queryCount_ - firstQuery_, tiling_.queries));
    start();
    code_.loop(0, ceilDiv(keyCount_, tiling_.keys), [&](const Expr& block) {
      block_ = block;
      count_ = pin(min(keyCount_ - block * tiling_.keys, tiling_.keys));
      CodeBuilder::Values needed = {code_.constant(code_.getBoolAttr(false))};
      code_.loop(0, ceilDiv(rows_, tiling_.rows), needed,
                 [&](const Expr& tile) { needed[0] = code_.wrap(needed[0]) | isVisible(tile); });
      code_.when(needed[0], [&] { absorbBlock(); });
    });
    finish();
  }

 private:
  /// A vector of each for a query. Only the total's lanes differ.
  enum Running : uint8_t { kPeak, kTotal, kDecay, kRunningCount };
  using Element = function_ref<Scalar(int64_t index, const Expr& step)>;

  Expr pin(const Expr& value) {
    return value.isConstant() ? value : code_.bind(code_.index(value), value.range());
  }
  Scalar real(double value, int64_t lanes) {
    return code_.constant(code_.getF32FloatAttr(value), lanes);
  }
  Scalar get(const Buffer& buffer, ArrayRef<Expr> position, int64_t lanes) {
    return load(code_, buffer, buffer.offsetOf(position), lanes);
  }
  void put(const Buffer& buffer, ArrayRef<Expr> position, Scalar value) {
    store(code_, buffer, buffer.offsetOf(position), laneCount(value), value);
  }
  Coordinates positionOf(const Expr& row, const Expr& column) const {
    Coordinates position = batch_;
    position.append({row, column});
    return position;
  }
  Scalar read(Value tensor, const Expr& row, const Expr& column, int64_t lanes) {
    return code_.spread(stage_.read(tensor, positionOf(row, column), lanes).to(real_), lanes);
  }

  /// Whether vectors load better along the last axis than along the one before it.
  bool liesByRows(Value tensor) {
    const auto cost = [&](size_t axis) {
      Coordinates position(rankOf(tensor));
      position[axis] = laneOf(lanes_);
      SmallVector<Access> accesses;
      Stage::traceReads(tensor, position, accesses);
      return stage_.costOf(accesses, lanes_);
    };
    return cost(batches_.size() + 1) <= cost(batches_.size());
  }

  /// With few queries, memory sets the pace, and the two products take turns at it.
  void prefetchRow(Value tensor, const Expr& key) {
    prefetchFrom(tensor, key, 0, shapeOf(tensor).back().constant());
  }

  /// Fetches `count` elements in memory's order.
  void prefetchFrom(Value tensor, const Expr& key, const Expr& column, int64_t count) {
    SmallVector<Access> accesses;
    Stage::traceReads(tensor, positionOf(key, column), accesses);
    for (const Access& access : accesses) {
      if (access.dependsOnData()) continue;
      const int64_t bytes = bytesOf(elementOf(access.tensor));
      for (int64_t at = 0; at < count * bytes; at += kLineBytes)
        prefetch(code_, stage_.buffer(access.tensor), stage_.offsetOf(access) * bytes + at);
    }
  }

  void start() {
    code_.loop(0, rows_, [&](const Expr& row) {
      inVectors(code_, depth_, lanes_, [&](const Expr& index, int64_t lanes) {
        put(queries_, {row, index}, read(op_.getQueries(), firstQuery_ + row, index, lanes));
      });
      put(running_, {row, kPeak, laneOf(lanes_)}, real(-INFINITY, lanes_));
      put(running_, {row, kTotal, laneOf(lanes_)}, real(0, lanes_));
    });
    fill(code_, sums_, 0, rows_ * panels_ * width_, code_.getZeroAttr(real_));
  }

  Scalar isVisible(const Expr& tile) {
    if (!op_.getVisible()) return code_.constant(code_.getBoolAttr(true));
    return stage_.read(op_.getVisible(),
                       positionOf(floorDiv(firstQuery_, tiling_.rows) + tile, block_), 1);
  }

  /// A last tile's spare rows, like a last block's spare keys, hold leftovers that reach no result.
  void absorbBlock() {
    if (!readsKeys_) copyBlock(op_.getKeys(), keys_, /*keysInLanes=*/true);
    if (!readsValues_) copyBlock(op_.getValues(), values_, /*keysInLanes=*/false);
    code_.loop(0, ceilDiv(rows_, tiling_.rows), [&](const Expr& tile) {
      code_.when(isVisible(tile), [&] {
        tileStart_ = tile * tiling_.rows;
        usesDots_ ? scoreByDots() : scoreTile();
        // Each step is a loop of its own, so that the rows' latencies overlap.
        const Expr count = min(rows_ - tileStart_, tiling_.rows);
        code_.loop(0, count, [&](const Expr& row) { findLogits(row); });
        code_.loop(0, count, [&](const Expr& row) { raisePeak(row); });
        code_.loop(0, count, [&](const Expr& row) { weigh(row); });
        addValues();
      });
    });
  }

  /// Into panels of floats, a square of vectors at a time.
  void copyBlock(Value tensor, const Buffer& panels, bool keysInLanes) {
    const bool byRows = liesByRows(tensor);
    const int64_t columns = shapeOf(tensor).back().constant();
    const Expr lane = laneOf(lanes_);
    const auto place = [&](const Expr& key, const Expr& column, Scalar value) {
      const auto [along, across] = keysInLanes ? std::pair(key, column) : std::pair(column, key);
      put(panels, {floorDiv(along, width_), across, mod(along, width_)}, value);
    };
    const auto fetch = [&](const Expr& key, const Expr& column, int64_t lanes) {
      return read(tensor, block_ * tiling_.keys + key, column, lanes);
    };
    const auto copySingly = [&](const Expr& key, int64_t first) {
      code_.loop(first, columns, [&](const Expr& at) { place(key, at, fetch(key, at, 1)); });
    };
    const Expr squares = floorDiv(count_, lanes_);
    code_.loop(0, squares, [&](const Expr& down) {
      const Expr key = down * lanes_;
      // One tile of queries is too few to share the fetching.
      for (int64_t i = 0; keysInLanes && byRows && readsValues_ && i < lanes_; ++i)
        prefetchRow(tensor, (block_ + 1) * tiling_.keys + key + i);
      code_.loop(0, columns / lanes_, [&](const Expr& across) {
        const Expr column = across * lanes_;
        CodeBuilder::Values square;
        for (int64_t i = 0; i < lanes_; ++i)
          square.push_back(byRows ? fetch(key + i, column + lane, lanes_)
                                  : fetch(key + lane, column + i, lanes_));
        if (byRows == keysInLanes) code_.transpose(square);
        for (auto [i, vector] : llvm::enumerate(square))
          place(key + (keysInLanes ? lane : i), column + (keysInLanes ? i : lane),
                code_.wrap(vector));
      });
      code_.loop(0, lanes_, [&](const Expr& i) { copySingly(key + i, columns / lanes_ * lanes_); });
    });
    code_.loop(squares * lanes_, count_, [&](const Expr& key) { copySingly(key, 0); });
  }

  /// Adds, for each step, the products of a row's `left` and a vector's `right` to their total.
  void multiply(CodeBuilder::Values& totals, const Expr& steps, int64_t unrolled, Element left,
                Element right) {
    const auto step = [&](const Expr& index) {
      updateTile(
          totals, totals.size() / tiling_.vectors,
          [&](int64_t row) { return code_.spread(left(row, index), lanes_); },
          [&](int64_t vector) { return right(vector, index); },
          [&](Value a, Value b, Value total) {
            return multiplyAdd(code_.wrap(a), code_.wrap(b), code_.wrap(total));
          });
    };
    const Expr rounds = floorDiv(steps, unrolled);
    code_.loop(0, rounds, totals, [&](const Expr& round) {
      for (int64_t i = 0; i < unrolled; ++i) step(round * unrolled + i);
    });
    code_.loop(rounds * unrolled, steps, totals, step);
  }

  int64_t keyBytes() { return bytesOf(elementOf(op_.getKeys())); }

  void scoreTile() {
    const Expr lane = laneOf(lanes_);
    code_.loop(0, ceilDiv(count_, width_), [&](const Expr& panel) {
      CodeBuilder::Values totals(tiling_.rows * tiling_.vectors, real(0, lanes_));
      const auto addSteps = [&](CodeBuilder::Values& sums, int64_t firstRow, int64_t firstStep,
                                int64_t count) {
        multiply(
            sums, count, kUnrolledSteps,
            [&](int64_t row, const Expr& step) {
              return get(queries_, {tileStart_ + firstRow + row, firstStep + step}, 1);
            },
            [&](int64_t vector, const Expr& step) {
              const Expr column = firstStep + step;
              if (!readsKeys_)
                return inOrder(get(keys_, {panel, column, vector * lanes_ + lane}, lanes_));
              const Expr key = block_ * tiling_.keys + panel * width_ + vector * lanes_;
              if (firstRow == 0 && vector * lanes_ * keyBytes() % kLineBytes == 0)
                prefetchFrom(op_.getKeys(), key + tiling_.keys, column, 1);
              return read(op_.getKeys(), key + lane, column, lanes_);
            });
      };
      const int64_t late = std::min(kStaggeredSteps, depth_);
      addSteps(totals, 0, 0, depth_ - late);
      forEachRowGroup(totals, tiling_.rows, [&](int64_t first, CodeBuilder::Values& group) {
        code_.scoped([&] { addSteps(group, first, depth_ - late, late); });
        for (auto [i, total] : llvm::enumerate(group)) {
          put(scores_,
              {first + i / tiling_.vectors, panel * width_ + i % tiling_.vectors * lanes_ + lane},
              code_.wrap(total));
        }
      });
    });
  }

  /// With the lanes along each key, four keys at a time.
  void scoreByDots() {
    const int64_t most = GemmTiling(code_.target(), real_).maxRows(kQuad);
    code_.loop(0, ceilDiv(count_, kQuad), [&](const Expr& quad) {
      const auto keys = llvm::map_to_vector(llvm::seq(kQuad), [&](int64_t i) {
        return pin(min(block_ * tiling_.keys + quad * kQuad + i, keyCount_ - 1));
      });
      for (const Expr& key : keys) prefetchRow(op_.getKeys(), key + tiling_.keys);
      for (int64_t first = 0; first < tiling_.rows; first += most) {
        const int64_t rows = std::min(most, tiling_.rows - first);
        CodeBuilder::Values totals(rows * kQuad, real(0, lanes_));
        code_.loop(0, depth_ / lanes_, totals, [&](const Expr& step) {
          const Expr index = step * lanes_ + laneOf(lanes_);
          updateTile(
              totals, rows,
              [&](int64_t row) { return inOrder(get(queries_, {first + row, index}, lanes_)); },
              [&](int64_t key) { return read(op_.getKeys(), keys[key], index, lanes_); },
              [&](Value a, Value b, Value total) {
                return multiplyAdd(code_.wrap(a), code_.wrap(b), code_.wrap(total));
              });
        });
        for (int64_t row = 0; row < rows; ++row)
          put(scores_, {first + row, quad * kQuad + laneOf(kQuad)},
              sumEach(ArrayRef(totals).slice(row * kQuad, kQuad)));
      }
    });
  }

  /// The sums of four vectors, as one of four lanes.
  Scalar sumEach(ArrayRef<Value> vectors) {
    const auto fold = [&](Value a, Value b) {
      const auto every = [&](int64_t odd) {
        return code_.shuffle(a, b, llvm::map_to_vector(llvm::seq(lanes_), [&](int64_t i) {
                               return i / kQuad * kQuad + i % 2 * 2 + odd + i % kQuad / 2 * lanes_;
                             }));
      };
      return every(0) + every(1);
    };
    Scalar sums = fold(fold(vectors[0], vectors[1]), fold(vectors[2], vectors[3]));
    for (int64_t half = lanes_ / 2; half >= kQuad; half /= 2)
      sums = code_.takeLanes(sums, 0, half) + code_.takeLanes(sums, half, half);
    return sums;
  }

  /// Several registers, as one.
  Scalar folded(Combiner combiner, Scalar value) {
    for (int64_t half = laneCount(value) / 2; half >= lanes_; half /= 2)
      value =
          combine(combiner, code_.takeLanes(value, 0, half), code_.takeLanes(value, half, half));
    return value;
  }

  /// Every lane becomes the combination of all.
  Scalar acrossLanes(Combiner combiner, Scalar value) {
    for (int64_t distance = lanes_ / 2; distance > 0; distance /= 2) {
      const auto partners =
          llvm::map_to_vector(llvm::seq(lanes_), [&](int64_t i) { return i ^ distance; });
      value = combine(combiner, value, code_.shuffle(value, value, partners));
    }
    return value;
  }

  /// Turns a row of the tile's scores into logits, and hides the spare keys of its last step.
  void findLogits(const Expr& row) {
    const auto convert = [&](const Expr& key, int64_t lanes) {
      CodeBuilder::Values arguments = {
          get(scores_, {row, key}, lanes).to(op_.getBody().getArgument(0).getType())};
      const Coordinates position =
          positionOf(firstQuery_ + tileStart_ + row, block_ * tiling_.keys + key);
      for (const Value extra : op_.getExtras())
        arguments.push_back(stage_.read(extra, position, lanes));
      put(scores_, {row, key},
          code_.spread(stage_.apply(op_.getBody(), arguments).to(real_), lanes));
    };
    Block& body = op_.getBody().front();
    if (body.getTerminator()->getOperand(0) != body.getArgument(0))
      inVectors(code_, count_, lanes_, convert);
    code_.loop(0, ceilDiv(mod(-count_, step_), lanes_), [&](const Expr& i) {
      put(scores_, {row, count_ + i * lanes_ + laneOf(lanes_)}, real(-INFINITY, lanes_));
    });
  }

  Coordinates runningOf(const Expr& row, Running which) const {
    return {tileStart_ + row, int64_t{which}, laneOf(lanes_)};
  }

  /// Relative to a query's largest logit so far.
  Scalar weightOf(Scalar logit, Scalar peak) {
    // While every key so far is masked, subtracting the peak would give NaN.
    const Scalar origin =
        code_.spread(select(peak == -INFINITY, peak.like(0), peak), laneCount(logit));
    return emitDecay((logit - origin) * (op_.getBeta().convertToDouble() * std::numbers::log2e));
  }

  void raisePeak(const Expr& row) {
    CodeBuilder::Values peak = {real(-INFINITY, step_)};
    code_.loop(0, ceilDiv(count_, step_), peak, [&](const Expr& i) {
      peak[0] = maximum(code_.wrap(peak[0]), get(scores_, {row, i * step_ + laneOf(step_)}, step_));
    });
    const Scalar before = get(running_, runningOf(row, kPeak), lanes_);
    const Scalar after =
        maximum(before, acrossLanes(Combiner::Max, folded(Combiner::Max, code_.wrap(peak[0]))));
    put(running_, runningOf(row, kPeak), after);
    put(running_, runningOf(row, kDecay), weightOf(before, after));
  }

  /// Turns a row of logits into weights.
  void weigh(const Expr& row) {
    prefetchNextBlock(tileStart_ + row);
    const Scalar peak = get(running_, {tileStart_ + row, kPeak, 0}, 1);
    CodeBuilder::Values added = {real(0, lanes_)};
    code_.loop(0, ceilDiv(count_, step_), added, [&](const Expr& i) {
      const Coordinates at = {row, i * step_ + laneOf(step_)};
      const Scalar weights = weightOf(get(scores_, at, step_), peak);
      put(scores_, at, weights);
      added[0] = code_.wrap(added[0]) + folded(Combiner::Add, weights);
    });
    put(running_, runningOf(row, kTotal),
        multiplyAdd(get(running_, runningOf(row, kTotal), lanes_),
                    get(running_, runningOf(row, kDecay), lanes_), code_.wrap(added[0])));
  }

  /// Each query of the unit fetches its share of what the next copies read.
  void prefetchNextBlock(const Expr& query) {
    if (readsKeys_ || provablyAtMost(keyCount_, tiling_.keys) || 4 * tiling_.queries < tiling_.keys)
      return;
    const int64_t share = llvm::divideCeil(tiling_.keys, tiling_.queries);
    for (const Value tensor : {op_.getKeys(), op_.getValues()}) {
      for (int64_t i = 0; i < share && liesByRows(tensor); ++i)
        prefetchRow(tensor, (block_ + 1) * tiling_.keys + query * share + i);
    }
  }

  /// Each block has a subtotal of its own, so that a long sum keeps its digits.
  void addValues() {
    const Expr lane = laneOf(lanes_);
    code_.loop(0, panels_, [&](const Expr& panel) {
      CodeBuilder::Values totals(tiling_.rows * tiling_.vectors, real(0, lanes_));
      multiply(
          totals, count_, readsValues_ ? 1 : kUnrolledSteps,
          [&](int64_t row, const Expr& key) { return get(scores_, {row, key}, 1); },
          [&](int64_t vector, const Expr& key) {
            const Expr column = vector * lanes_ + lane;
            if (readsValues_ && vector == 0)
              prefetchRow(op_.getValues(), (block_ + 1) * tiling_.keys + key);
            return readsValues_ ? read(op_.getValues(), block_ * tiling_.keys + key,
                                       panel * width_ + column, lanes_)
                                : inOrder(get(values_, {panel, key, column}, lanes_));
          });
      for (auto [i, total] : llvm::enumerate(totals)) {
        const Expr row = tileStart_ + i / tiling_.vectors;
        const Coordinates at = {row, panel * width_ + i % tiling_.vectors * lanes_ + lane};
        const Scalar sum = get(sums_, at, lanes_);
        put(sums_, at,
            multiplyAdd(sum, get(running_, {row, kDecay, lane}, lanes_), code_.wrap(total)));
      }
    });
  }

  void finish() {
    code_.loop(0, rows_, [&](const Expr& row) {
      const Scalar total = code_.extract(
          acrossLanes(Combiner::Add, get(running_, {row, kTotal, laneOf(lanes_)}, lanes_)), 0);
      // Over no keys the result is 0.
      const Scalar inverse = select(code_.index(keyCount_) > 0, 1 / total, total.like(0));
      inVectors(code_, features_, lanes_, [&](const Expr& column, int64_t lanes) {
        const Scalar mean = get(sums_, {row, column}, lanes) * code_.spread(inverse, lanes);
        stage_.finish(positionOf(firstQuery_ + row, column), lanes, mean.to(elementOf(op_)));
      });
    });
  }

  StageEmitter& stage_;
  CodeBuilder& code_;
  AttentionOp op_;
  AttentionTiling tiling_;
  Type real_;
  int64_t lanes_, width_;
  /// The logits that become weights at once: enough to hide an exponential's latency.
  int64_t step_ = 4 * lanes_;
  Extents batches_;
  int64_t depth_;
  Expr queryCount_, keyCount_;
  int64_t features_, panels_;
  /// Whether the products read these where they lie, rather than from panels.
  bool readsKeys_ = false, readsValues_ = false;
  bool usesDots_ = false;
  Buffer queries_, keys_, values_, scores_, sums_, running_;

  // Of the present unit, and of its present block of keys and tile of queries.
  Coordinates batch_;
  Expr firstQuery_, rows_;
  Expr block_, count_;
  Expr tileStart_;
};

}  // namespace

Nest planAttention(StageEmitter& stage) {
  const auto nest = std::make_shared<AttentionNest>(stage);
  return {nest->units(), [nest, &stage](const Expr& begin, const Expr& end) {
            stage.code().loop(begin, end, [&](const Expr& unit) { nest->emit(unit); });
          }};
}

}  // namespace heddle::cpu
