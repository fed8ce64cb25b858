// Any reduction, as a tile of accumulators in registers. The lanes lie along the result where that
// reads well (depthwise convolutions, pools), or else along what is reduced (row sums, filters).

#include "compiler/cpu/nests/nests.h"
#include "compiler/cpu/vector/loop_nest.h"
#include "compiler/cpu/vector/tile_finisher.h"
#include "compiler/cpu/vector/vector_run.h"
#include "compiler/nests/row_invariance.h"
#include "compiler/nests/summation.h"

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

namespace {

// Up to a 5x5 window is written out, so that neighbouring outputs share its loads.
constexpr int64_t kMaxUnrolledTaps = 25;
constexpr int64_t kMaxUnrolledRow = 9;
constexpr double kHorizontalCost = 8;
constexpr double kUnsharedCost = 3;

class ReductionNest {
 public:
  ReductionNest(StageEmitter& stage, const Box& box)
      : stage_(&stage),
        op_(cast<Reduction>(stage.stage().anchor())),
        indexing_(op_.getIndexing()),
        rank_(box.extents.size()),
        origin_(box.origin),
        extents_(box.extents) {
    for (const Factor& factor : llvm::drop_begin(indexing_.factors, rank_))
      extents_.push_back(factor.size);
    origin_.resize(extents_.size());
    chooseRun();
    planLoops();
  }

  Expr units() const { return loops_.units(); }
  void emit(const Expr& begin, const Expr& end) {
    loops_.emit(code(), begin, end, [&](ArrayRef<Span> blocks) { emitTile(blocks); });
  }

 private:
  /// One accumulator: the values of all factors, before the reduced ones advance.
  struct Point {
    Coordinates factors;
    int64_t lanes;
  };

  CodeBuilder& code() const { return stage_->code(); }
  Type element() const { return elementOf(op_->getResult(0)); }
  bool runIsReduced() const { return run_.lanes > 1 && run_.first >= rank_; }
  ArrayRef<Expr> resultPart(ArrayRef<Expr> factors) const { return factors.take_front(rank_); }

  /// Narrow elements fill a register unless maps might widen them.
  int64_t registerLanes() const {
    const int64_t words = code().target().lanes();
    return stage_->stage().mapWork() <= 2 ? std::max(code().lanesOf(element()), words) : words;
  }

  /// Whether what is reduced alone must set the order. Of products, only a dot of many rows by one
  /// column of weights comes here.
  bool hasFixedOrder() const {
    const bool rounds = element().isFloat() && (Reduction(op_).getCombiner() == Combiner::Add ||
                                                Reduction(op_).getCombiner() == Combiner::Mul);
    return rounds && isRowInvariant(op_) &&
           (isa<ReduceOp>(*op_) || (isa<ContractOp>(*op_) && extents_[rank_ - 1] == 1));
  }

  void chooseRun() {
    const double points = likelySize(product(ArrayRef(extents_).drop_front(rank_)));
    const int64_t native = std::min(code().lanesOf(element()), registerLanes());
    for (size_t axis = extents_.size(); hasFixedOrder() && axis-- > rank_;) {
      if (extents_[axis] == 1) continue;
      run_ = {{axis, axis + 1}, std::min(native, extents_[axis].range().high)};
      return;
    }
    const auto choose = [&](Run within) {
      const bool reduced = within.first >= rank_;
      return chooseVectorRun(
          code(), extents_, within, native, !reduced, [&](ArrayRef<Expr> local, int64_t lanes) {
            const Coordinates factors = translate(local, origin_);
            SmallVector<Access> reads;
            SmallVector<Access> epilogue;
            stage_->stage().traceAnchor(factors, reads);
            stage_->stage().traceEpilogue(resultPart(factors), epilogue);
            const double finishing = stage_->costOf(epilogue, lanes) + stage_->stage().mapWork();
            // Lanes across a window's axis would take from neighbouring outputs the loads that they
            // share.
            const bool crossesWindow = llvm::any_of(llvm::seq(rank_), [&](size_t axis) {
              return indexing_.factors[axis].kind == FactorKind::kWindowed &&
                     !local[axis].isConstant() &&
                     !(local[axis].asAtom() && local[axis].asAtom()->isLeaf());
            });
            return stage_->costOf(reads, lanes) + (crossesWindow ? kUnsharedCost : 1) +
                   (reduced && lanes > 1 ? (finishing + kHorizontalCost) * lanes : finishing) /
                       points;
          });
    };
    run_ = choose({0, rank_});
    if (const VectorRun other = choose({rank_, extents_.size()});
        other.costPerElement < run_.costPerElement)
      run_ = other;
  }

  /// Whether windows overlap along a result axis, or an operand stays the same along it.
  bool sharesLoads(size_t axis) const {
    return indexing_.factors[axis].kind == FactorKind::kWindowed ||
           llvm::any_of(indexing_.operands, [&](const Coordinates& position) {
             return llvm::none_of(position, [&](const Expr& at) { return at.usesVariable(axis); });
           });
  }

  void planLoops() {
    const int64_t budget = code().target().vectorRegisters() / 2;
    // Outputs along the tiled axis share loads; without one, only the latency needs hiding.
    for (size_t axis = 0; axis < rank_ && !hasFixedOrder(); ++axis) {
      if (!run_.contains(axis) && extents_[axis] != 1 && sharesLoads(axis)) tiledAxis_ = axis;
    }
    int64_t tile = runIsReduced() ? budget / 2 : budget;
    if (tiledAxis_) tile = std::min(tile, likelySize(extents_[*tiledAxis_]));
    vectors_ = tiledAxis_ ? budget / tile : budget / 2;
    if (const int64_t native = registerLanes(); run_.lanes > native) {
      // A whole number of short rows takes several registers.
      vectors_ = llvm::divideCeil(std::exchange(run_.lanes, native), native);
      tile = std::max<int64_t>((budget + 1) / vectors_, 1);
    }

    for (size_t axis = 0; axis < rank_; ++axis) {
      if (axis == tiledAxis_) {
        loops_.add(Blocks::balanced(extents_[axis], tile));
      } else if (run_.contains(axis)) {
        loops_.add(axis + 1 == run_.end ? run_.blocksIn(extents_, run_.lanes * vectors_)
                                        : Blocks{1});
      } else {
        loops_.addEach(extents_[axis]);
      }
    }
  }

  /// Each of `points` once for each vector of a block of the run.
  SmallVector<Point> acrossRun(ArrayRef<Point> points, const Expr& start, int64_t size) const {
    SmallVector<Point> spread;
    for (const Point& point : points) {
      for (const Chunk chunk : chunksOf(size, run_.lanes, code().target())) {
        spread.push_back({point.factors, chunk.lanes});
        run_.advance(spread.back().factors, extents_, start + chunk.offset + laneOf(chunk.lanes));
      }
    }
    return spread;
  }

  void emitTile(ArrayRef<Span> blocks) {
    Coordinates corner = origin_;
    for (auto [axis, block] : llvm::enumerate(blocks))
      corner[axis] += run_.contains(axis) ? 0 : block.start;
    SmallVector<Point> outputs = {{corner, 1}};
    for (int64_t i = 1; tiledAxis_ && i < blocks[*tiledAxis_].size; ++i) {
      outputs.push_back({corner, 1});
      outputs.back().factors[*tiledAxis_] += i;
    }
    if (run_.lanes > 1 && !runIsReduced())
      outputs = acrossRun(outputs, blocks[run_.end - 1].start, blocks[run_.end - 1].size);

    CodeBuilder::Values totals;
    for (const Point& output : outputs)
      totals.push_back(stage_->start(resultPart(output.factors), output.lanes));
    const int64_t rows = tiledAxis_ ? blocks[*tiledAxis_].size : 1;
    const auto piecesOf = [&](const Expr& row, ArrayRef<Value> sums) {
      SmallVector<TileFinisher::Piece> pieces;
      for (auto [output, sum] : llvm::zip(outputs, sums)) {
        pieces.push_back({Coordinates(resultPart(output.factors)), output.lanes, sum});
        if (tiledAxis_) pieces.back().position[*tiledAxis_] += row;
      }
      return pieces;
    };
    TileFinisher finisher(*stage_, totals, rows, piecesOf);
    const size_t width = totals.size() / rows;
    size_t finished = 0;
    const auto finishBefore = [&](size_t point) {
      for (; finished < point / width; ++finished)
        finisher.take(finished, ArrayRef(totals).slice(finished * width, width));
    };
    if (runIsReduced()) {
      const Blocks segments = Blocks::fixed(run_.extentIn(extents_), run_.lanes * vectors_);
      reduceSegment(outputs, 0, segments.count, segments.size, totals);
      Expr done = segments.count * segments.size;
      Blocks rest = segments;
      if (!rest.tailCount.isConstant() && vectors_ > 1 && run_.end - run_.first == 1) {
        rest = Blocks::fixed(segments.tailCount, run_.lanes);
        reduceSegment(outputs, done, rest.count, rest.size, totals);
        done += rest.count * rest.size;
      }
      reduceSegment(outputs, done, rest.tailCount, rest.tailSize, totals);
    } else {
      reduceTaps(outputs, totals, finishBefore);
    }
    finishBefore(totals.size());
  }

  void accumulate(ArrayRef<Expr> factors, int64_t lanes, Value& total) {
    SmallVector<Scalar, 2> terms;
    for (auto [index, operand] : llvm::enumerate(op_->getOperands())) {
      terms.push_back(code().spread(
          stage_->read(operand, indexing_.positionIn(index, factors), lanes).to(element()), lanes));
    }
    total = terms.size() == 2 ? multiplyAdd(terms[0], terms[1], code().wrap(total))
                              : combine(op_.getCombiner(), code().wrap(total), terms[0]);
  }

  /// Lanes along the result: loops over the outer reduced factors, and writes out the inner ones.
  /// Without such loops, it tells `done` as soon as the first few totals are whole.
  void reduceTaps(ArrayRef<Point> points, CodeBuilder::Values& totals,
                  function_ref<void(size_t)> done) {
    const auto tapsFrom = [&](size_t first) {
      return product(ArrayRef(extents_).drop_front(first)).asConstant().value_or(INT64_MAX);
    };
    size_t rolledEnd = rank_;
    if (tapsFrom(rank_) > (tiledAxis_ ? kMaxUnrolledTaps : kMaxUnrolledRow)) {
      while (tapsFrom(rolledEnd) > kMaxUnrolledRow) ++rolledEnd;
    }
    const ArrayRef<Expr> loops = ArrayRef(extents_).slice(rank_, rolledEnd - rank_);
    reductionLoops(
        code(), op_.getCombiner(), kReductionBlocks, loops, tapsFrom(rolledEnd), totals,
        [&](ArrayRef<Expr> at) { addTaps(points, at, totals, at.empty() ? done : nullptr); });
  }

  CodeBuilder::Values identities(ArrayRef<Point> points) {
    return llvm::map_to_vector(points, [&](const Point& point) -> Value {
      return code().constant(identityOf(op_.getCombiner(), element()), point.lanes);
    });
  }

  /// All values of the reduced factors that follow the `rolled` ones.
  void addTaps(ArrayRef<Point> points, ArrayRef<Expr> rolled, CodeBuilder::Values& totals,
               function_ref<void(size_t)> done) {
    const ArrayRef<Expr> unrolled = ArrayRef(extents_).drop_front(rank_ + rolled.size());
    struct Step {
      Coordinates factors;
      size_t point;
      SmallVector<int64_t> order;
    };
    std::vector<Step> steps;
    for (auto [index, point] : llvm::enumerate(points)) {
      for (int64_t tap = 0; tap < product(unrolled).constant(); ++tap) {
        Coordinates factors(resultPart(point.factors));
        llvm::append_range(factors, rolled);
        factors.append(delinearize(tap, unrolled));
        const auto order = llvm::map_to_vector(indexing_.positionIn(0, factors),
                                               [](const Expr& at) { return at.constant(); });
        steps.push_back({factors, index, order});
      }
    }
    // In the input's order, each load is used up at once and frees its register.
    llvm::sort(steps, [](const Step& a, const Step& b) {
      return std::tie(a.order, a.point) < std::tie(b.order, b.point);
    });
    SmallVector<size_t> left(points.size(), steps.size() / points.size());
    for (const Step& step : steps) {
      accumulate(step.factors, points[step.point].lanes, totals[step.point]);
      if (--left[step.point] == 0 && done)
        done(llvm::find_if(left, [](size_t count) { return count != 0; }) - left.begin());
    }
  }

  /// Lanes along what is reduced: adds `count` blocks of `size`, from `start` on, to each total.
  void reduceSegment(ArrayRef<Point> outputs, const Expr& start, const Expr& count, int64_t size,
                     CodeBuilder::Values& totals) {
    if (count == 0) return;
    Extents loops(ArrayRef(extents_).drop_front(rank_));
    std::fill(loops.begin() + run_.first - rank_, loops.begin() + run_.end - rank_, 1);
    loops.push_back(count);
    CodeBuilder::Values partial = identities(acrossRun(outputs, 0, size));
    const auto step = [&](ArrayRef<Expr> at) {
      const SmallVector<Point> points = acrossRun(outputs, start + at.back() * size, size);
      for (auto [point, sum] : llvm::zip_equal(points, partial)) {
        Coordinates factors = point.factors;
        for (auto [factor, by] : llvm::zip(llvm::drop_begin(factors, rank_), at)) factor += by;
        accumulate(factors, point.lanes, sum);
      }
    };
    reductionLoops(code(), op_.getCombiner(), kReductionBlocks, loops, 1, partial, step);
    const size_t each = partial.size() / outputs.size();
    for (auto [index, total] : llvm::enumerate(totals)) {
      total = combine(op_.getCombiner(), code().wrap(total),
                      combineLanes(ArrayRef(partial).slice(index * each, each)));
    }
  }

  /// All lanes of all the vectors, as one scalar. The longest come first.
  Scalar combineLanes(ArrayRef<Value> vectors) {
    Scalar merged = code().wrap(vectors.consume_front());
    while (!vectors.empty() && vectors.front().getType() == merged.value().getType()) {
      merged = combine(op_.getCombiner(), merged, code().wrap(vectors.consume_front()));
    }
    CodeBuilder::Values rest(vectors);
    for (int64_t lanes = laneCount(merged); lanes > 1; lanes /= 2) {
      if (lanes % 2 != 0) rest.push_back(code().extract(merged, lanes - 1));
      merged = combine(op_.getCombiner(), code().takeLanes(merged, 0, lanes / 2),
                       code().takeLanes(merged, lanes / 2, lanes / 2));
    }
    return rest.empty() ? merged : combine(op_.getCombiner(), merged, combineLanes(rest));
  }

  StageEmitter* stage_;
  Reduction op_;
  Indexing indexing_;
  size_t rank_;
  /// Of all factors: the box, then what is reduced.
  Coordinates origin_;
  Extents extents_;
  VectorRun run_;
  std::optional<size_t> tiledAxis_;
  /// How many vectors along the run a tile holds.
  int64_t vectors_ = 1;
  LoopNest loops_;
};

}  // namespace

Nest planReduction(StageEmitter& stage, const Box& box) {
  ReductionNest nest(stage, box);
  return {nest.units(),
          [nest](const Expr& begin, const Expr& end) mutable { nest.emit(begin, end); }};
}

}  // namespace heddle::cpu
