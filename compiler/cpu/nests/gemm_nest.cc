// Matrix products and dense convolutions, as outer products on a tile of accumulators.

#include "compiler/cpu/nests/absent_taps.h"
#include "compiler/cpu/nests/nests.h"
#include "compiler/cpu/vector/gemm_tile.h"
#include "compiler/cpu/vector/loop_nest.h"
#include "compiler/cpu/vector/tile_finisher.h"
#include "compiler/cpu/vector/vector_run.h"
#include "compiler/dialects/cpu/dialect.h"
#include "compiler/dialects/graph/hints.h"
#include "compiler/nests/summation.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

namespace {

// Rows at irregular distances each need an address register, and cycles to work it out.
constexpr int64_t kMaxIrregularRows = 6;
constexpr double kIrregularRowCycles = 2.5;
// With more row tiles than this, waiting for memory during the first one hardly shows.
constexpr int64_t kMaxTilesWorthPrefetching = 48;
// An image with this many rows repays fetching all the panels again.
constexpr int64_t kMinRowsForOwnPass = 160;
// What a strip of rows reads and writes, in sizes of L2: about a core's fair share of L3.
constexpr int64_t kStripCaches = 4;
constexpr int64_t kMinStripTiles = 32;
constexpr int64_t kMaxStepsWorthStaggering = 192;
constexpr int64_t kMaxUnrolledRun = 8;
// With this many row tiles, decoding a panel into scratch memory costs less than doing so in each.
constexpr int64_t kMinTilesWorthDecoding = 5;
// More requests than this in a row would stall the tile that makes them.
constexpr int64_t kMaxLinesAhead = 64;
// How far ahead a single tile of several rows fetches its weights, if there are this many.
constexpr int64_t kStreamAheadBytes = 2048;
constexpr int64_t kMinStreamBytes = 1 << 15;

class GemmNest {
 public:
  GemmNest(StageEmitter& stage, const Box& box)
      : stage_(&stage),
        op_(cast<GemmOp>(stage.stage().anchor())),
        indexing_(op_.getIndexing()),
        box_(box),
        dot_(&DotInstruction::named(op_.getDot())),
        tiling_(code().target(), elementOf(op_), *dot_),
        columnAxis_(box.extents.size() - 1),
        width_(op_.getWidth()),
        packs_(op_.getPanels().getDefiningOp() != nullptr),
        panels_(packs_ ? Buffer{{}, shapeOf(op_.getPanels()), elementOf(op_.getPanels())}
                       : stage.buffer(op_.getPanels())) {
    for (const Factor& factor :
         ArrayRef(indexing_.factors).drop_front(box.extents.size()).drop_back())
      depth_.push_back(factor.size);
    chooseRun();
    chooseWidth();
    chooseOuterAxes();
    chooseSteps();
    chooseRows();
    planLoops();
  }

  Expr units() const { return loops_.units(); }
  void emit(const Expr& begin, const Expr& end) {
    if (decodes_)
      fill(code(), decodedPanels_, 0, decodedPanels_.shape[0], code().getI64IntegerAttr(-1));
    loops_.emit(code(), begin, end, [&](ArrayRef<Span> blocks) { emitTile(blocks); });
  }

 private:
  CodeBuilder& code() const { return stage_->code(); }
  int64_t lanes() const { return tiling_.lanes(); }
  const Buffer& panels() const { return panels_; }
  bool overwrites() const { return stage_->stage().fusion()->hasAttr(kOverwrites); }

  Coordinates inputPosition(Coordinates factors, ArrayRef<Expr> depth, const Expr& member) const {
    llvm::append_range(factors, depth);
    factors.push_back(member);
    return indexing_.positionIn(0, factors);
  }

  /// How many accesses do not move by a fixed stride as the lane variable counts.
  int64_t irregularCount(ArrayRef<Access> accesses) const {
    return llvm::count_if(
        accesses, [&](const Access& access) { return !stage_->offsetOf(access).slope(kLane); });
  }

  /// Sums that are narrow, or that have a scale of their own, join the tile's after each run of
  /// steps.
  void chooseRun() {
    if (!op_.getScales() && dot_->safeSteps() == 0) return;
    run_ = depth_.back().constant();
    if (op_.getScales()) run_ /= shapeOf(op_.getScales()).end()[-2].constant();
    if (dot_->safeSteps() != 0) run_ = std::gcd(run_, dot_->safeSteps());
  }

  /// Panels that were packed for more rows than there are here go several to a tile. Those lie
  /// far apart, so that each is the next part of a long stream: memory is a third faster that way.
  void chooseWidth() {
    const Expr rows = product(ArrayRef(box_.extents).drop_front(op_.getBatchRank()).drop_back());
    const Expr& columns = box_.extents.back();
    if (packs_ || !rows.isConstant() || !columns.isConstant()) return;
    while (2 * width_ <= std::min(GemmTiling::kMaxVectors * lanes(), columns.constant() / 2) &&
           tiling_.maxRows(2 * width_ / lanes()) >= rows.constant())
      width_ *= 2;
    if (columns.constant() % width_ == 0) panelStride_ = columns.constant() / width_;
  }

  /// How far a tile's column lies from its first.
  int64_t placeOf(int64_t column) {
    return column / op_.getWidth() * panelStride_ * op_.getWidth() + column % op_.getWidth();
  }

  /// Large images go one at a time, so that each stays cached while the panels pass over it.
  void chooseOuterAxes() {
    outerAxes_ = op_.getBatchRank();
    if (outerAxes_ == 0 && columnAxis_ > 1 && box_.extents[0] != 1 &&
        product(ArrayRef(box_.extents).drop_front().drop_back()).range().low >=
            kMinRowsForOwnPass) {
      outerAxes_ = 1;
    }
  }

  /// One loop covers as many of the innermost taps and channels as lie evenly in the input.
  void chooseSteps() {
    steps_ = {depth_.size() - 1, depth_.size()};
    for (Run run = steps_; run.first-- > 0;) {
      Coordinates depth(depth_.size());
      run.advance(depth, depth_, indexVariable(kLane, run.extentIn(depth_)));
      SmallVector<Access> accesses;
      Stage::traceReads(op_.getInput(), inputPosition(box_.origin, depth, 0), accesses);
      if (irregularCount(accesses) > 0) return;
      steps_ = run;
    }
  }

  /// A tile's rows come from the last row dimension alone, or run on into the ones before it.
  void chooseRows() {
    const int64_t vectors = width_ / lanes();
    const double steps = likelySize(product(depth_) * ceilDiv(box_.extents.back(), width_));
    double least = std::numeric_limits<double>::infinity();
    rows_ = {columnAxis_, columnAxis_};
    for (Run run = rows_; run.first-- > outerAxes_;) {
      Coordinates position = box_.origin;
      run.advance(position, box_.extents, indexVariable(kLane, run.extentIn(box_.extents)));
      SmallVector<Access> accesses;
      Stage::traceReads(op_.getInput(), inputPosition(position, Coordinates(depth_.size()), 0),
                        accesses);
      const int64_t height = std::min(tiling_.maxRows(vectors),
                                      irregularCount(accesses) > 0 ? kMaxIrregularRows : INT64_MAX);
      stage_->stage().traceEpilogue(position, accesses);
      const int64_t count = likelySize(run.extentIn(box_.extents));
      const double cycles = steps * tiling_.stepCycles(count, height, vectors) / count +
                            irregularCount(accesses) * kIrregularRowCycles;
      if (cycles <= least) std::tie(least, rows_, tileRows_) = std::tuple(cycles, run, height);
    }
  }

  /// Outermost after the batch, strips of rows that stay in L3. Then groups of panels that stay in
  /// L2 while a strip passes by.
  void planLoops() {
    const Expr& columns = box_.extents.back();
    Blocks panelBlocks = Blocks::fixed(columns, width_);
    if (!panelBlocks.tailCount.isConstant()) panelBlocks.tailCount = min(panelBlocks.tailCount, 1);
    const int64_t panelCount = likelySize(panelBlocks.total());
    const int64_t rows = likelySize(product(ArrayRef(box_.extents).drop_back()));
    const Expr decodedBytes = product(depth_) * width_ * op_.getGroup() * bytesOf(operandType());
    // Widening bytes to pairs costs next to nothing, and halves what is read.
    decodes_ =
        (op_.getBits() != 0 || (operandType().isFloat() && operandType() != panels().element)) &&
        op_.getBatchRank() == 0 && columns.isConstant() &&
        rows >= kMinTilesWorthDecoding * tileRows_ &&
        provablyAtMost(decodedBytes, code().target().l2Bytes / 2);
    decodes_ |= packs_;
    const int64_t fitting = code().target().l2Bytes / 3 /
                            likelySize(decodes_ ? decodedBytes : product(depth_) * stepBytes());
    // A batch of small right sides can still be too much to stay cached, and needs fetching ahead.
    const bool isStreamed =
        op_.getBatchRank() > 0 && panels().ringRows == 0 &&
        product(panels().shape).range().low * bytesOf(panels().element) > code().target().l2Bytes;
    const bool isResident = !isStreamed && panelCount <= fitting &&
                            likelySize(product(ArrayRef(box_.extents).drop_back())) > tileRows_;
    if (!isResident && panelBlocks.tailCount == 0 && columns.isConstant()) {
      // Keep enough groups to share among threads.
      groupPanels_ = std::clamp<int64_t>(fitting, 1,
                                         isStreamed ? panelCount : llvm::divideCeil(panelCount, 8));
      while (panelCount % groupPanels_ != 0) --groupPanels_;
    }

    size_t axis = 0;
    for (; axis < outerAxes_; ++axis) loops_.addEach(box_.extents[axis]);
    const size_t strips = loops_.addEach(isResident ? 1 : stripCount());
    if (isResident) {
      groupLoop_ = loops_.addEach(1);
    } else {
      groupLoop_ = loops_.add(groupPanels_ == 1 ? panelBlocks
                                                : Blocks::fixed(columns, width_ * groupPanels_));
    }
    // The strips cut the first loop over rows, and no other.
    bool isCut = loops_.trips(strips) == 1;
    const auto addRowLoop = [&](const Blocks& blocks) {
      const bool cuts = blocks.total() != 1 && !std::exchange(isCut, true);
      rowTiles_.push_back(
          loops_.trips(cuts ? loops_.addStripMined(blocks, strips) : loops_.add(blocks)));
    };
    for (; axis < rows_.first; ++axis) addRowLoop({box_.extents[axis]});
    // A tile of fewer rows than this would wait for its sums.
    const int64_t fewestRows = llvm::divideCeil(2 * tileRows_, 3);
    const Expr run = rows_.extentIn(box_.extents);
    const Blocks even = Blocks::overhanging(run, tileRows_, fewestRows);
    addRowLoop(even.lastStart && overwrites() ? Blocks::fixed(run, tileRows_) : even);
    if (isResident) {
      loops_.add(panelBlocks);
    } else {
      loops_.add({groupPanels_, width_});
    }
    if (decodes_) {
      const int64_t slots = isResident ? panelCount : groupPanels_;
      decoded_ = allocate(code(), {slots, product(depth_), width_ * op_.getGroup()}, operandType());
      decodedPanels_ = allocate(code(), {slots}, code().getI64Type());
    }
    columnsFromGroup_ = !isResident && groupPanels_ == 1;
    const int64_t tiles = product(rowTiles_).asConstant().value_or(2);
    prefetches_ = !isResident && !packs_ && tiles > 1 && tiles <= kMaxTilesWorthPrefetching &&
                  product(depth_).isConstant() && width_ == op_.getWidth();
    streams_ = !isResident && !packs_ && tiles == 1 && rows > 1 && op_.getBatchRank() == 0 &&
               product(panels().shape).range().low * bytesOf(panels().element) >= kMinStreamBytes;
  }

  /// Each strip reads all the panels again, so it needs enough rows to hide that.
  Expr stripCount() const {
    const Expr rows = product(ArrayRef(box_.extents).drop_front(outerAxes_).drop_back());
    const int64_t rowBytes =
        likelySize(depth_.back()) * GemmOp(op_).getGroup() *
            bytesOf(elementOf(op_->getOperand(0))) +
        likelySize(box_.extents.back()) * bytesOf(elementOf(op_->getResult(0)));
    const int64_t most =
        std::max(kStripCaches * code().target().l2Bytes / std::max<int64_t>(rowBytes, 1),
                 kMinStripTiles * tileRows_);
    return max(floorDiv(rows + most / 2, most), 1);
  }

  int64_t stepBytes() const {
    return width_ * GemmOp(op_).getGroup() * bytesOf(panels().element) /
           GemmOp(op_).getCodesInElement();
  }

  void emitTile(ArrayRef<Span> blocks) {
    const Span& rowBlock = blocks.drop_back().back();
    const Span& columnBlock = columnsFromGroup_ ? blocks[groupLoop_] : blocks.back();
    Expr firstColumn = blocks[groupLoop_].start + blocks.back().start;
    if (panelStride_ != 1) firstColumn = floorDiv(firstColumn, width_) * op_.getWidth();
    const bool isRagged = columnBlock.isTail && !mod(box_.extents.back(), width_).isConstant();
    const int64_t columns = isRagged ? width_ : columnBlock.size;

    Coordinates corner = box_.origin;
    for (size_t axis = 0; axis < rows_.first; ++axis)
      corner[axis] += blocks[axis < outerAxes_ ? axis : axis + 2].start;
    corner.back() += firstColumn;
    const auto rowAt = [&](const Expr& index) {
      const Expr count = rows_.extentIn(box_.extents);
      Expr offset = rowBlock.start + index;
      // What overhangs repeats the last row.
      if (rowBlock.isTail && !count.isConstant()) offset = min(offset, count - 1);
      Coordinates row = corner;
      rows_.advance(row, box_.extents, offset);
      return row;
    };
    auto rows = llvm::map_to_vector(llvm::seq(rowBlock.size), rowAt);
    rows.resize(llvm::alignTo(rows.size(), dot_->rows), Coordinates(rows.back()));

    SmallVector<Chunk> chunks = chunksOf(columns, lanes(), code().target());
    for (Chunk& chunk : chunks) chunk.offset = placeOf(chunk.offset);
    CodeBuilder::Values totals;
    for (const Coordinates& row : rows) {
      for (const Chunk chunk : chunks) {
        totals.push_back(isRagged ? code().constant(code().getZeroAttr(elementOf(op_)), lanes())
                                  : widen(stage_->start(columnsAt(row, chunk), chunk.lanes)));
      }
    }

    for (const Coordinates& row : rows) prefetchEpilogue(row, std::min(columns, op_.getWidth()));

    Coordinates panel(ArrayRef(corner).take_front(op_.getBatchRank()));
    panel.push_back(floorDiv(corner.back(), op_.getWidth()));
    panel.resize(panels().shape.size());
    slot_ = blocks.back().index;
    if (decodes_) decodePanel(panel);
    if (packs_) prefetchUnpacked(blocks, panel.front());
    const auto step = [&](ArrayRef<Expr> depth, CodeBuilder::Values& sums) {
      if (prefetches_) prefetchNextGroup(blocks, panel, linearize(depth, depth_));
      if (streams_) prefetchAhead(panel, linearize(depth, depth_));
      multiply(rows, depth, panel, sums);
    };
    const Expr count = steps_.extentIn(depth_);
    const int64_t late = !isRagged && isWorthStaggering(rowBlock.size) ? kStaggeredSteps : 0;
    if (run_ != 0) {
      forEachRun(totals, panel, rows, step);
    } else {
      dot_->swapHalves(code(), totals, chunks.size());
      forEachStep(0, count - late, totals, step);
      dot_->swapHalves(code(), totals, chunks.size());
    }
    totals.truncate(rowBlock.size * chunks.size());
    if (isRagged) return finishRagged(totals, rowAt);

    const auto place = [&](const Expr& row, ArrayRef<Value> sums) {
      return piecesOf(rowAt(row), chunks, sums);
    };
    TileFinisher finisher(*stage_, totals, rowBlock.size, place);
    if (late != 0) {
      return forEachRowGroup(totals, rowBlock.size, [&](int64_t first, CodeBuilder::Values& group) {
        forEachStep(count - late, late, group,
                    [&](ArrayRef<Expr> depth, CodeBuilder::Values& sums) {
                      multiply(ArrayRef(rows).slice(first, sums.size() / chunks.size()), depth,
                               panel, sums);
                    });
        finisher.take(first, group);
      });
    }
    finisher.take(0, totals);
    if (op_->hasAttr(kAbsentTaps)) redoWithoutAbsentTaps(*stage_, totals, chunks, rowAt);
  }

  static Coordinates columnsAt(Coordinates row, Chunk chunk) {
    row.back() += chunk.offset + laneOf(chunk.lanes);
    return row;
  }

  /// To a whole register; the extra lanes are never stored.
  Scalar widen(Scalar value) {
    const int64_t count = laneCount(value);
    if (count == 1 || count == lanes()) return code().spread(value, lanes());
    return code().shuffle(value, value, llvm::map_to_vector(llvm::seq(lanes()), [&](int64_t i) {
                            return i % count;
                          }));
  }

  using Step = function_ref<void(ArrayRef<Expr> depth, CodeBuilder::Values& sums)>;

  /// Only in short products of floats does the end of a tile show.
  bool isWorthStaggering(int64_t rows) {
    const Expr& count = depth_.back();
    // A few instructions before each store space them out as well.
    if (stage_->stage().mapWork() > 2 && !TileFinisher::parks(stage_->stage())) return false;
    return rows >= 4 && run_ == 0 && dot_->depth == 1 && op_.getCodesInElement() == 1 &&
           product(depth_) == count && mod(count, 2) == 0 &&
           provablyAtMost(2 * kStaggeredSteps, count) &&
           provablyAtMost(count, kMaxStepsWorthStaggering) && !op_->hasAttr(kAbsentTaps);
  }

  /// `count` of the steps of the innermost loop, from `first` on.
  void forEachStep(const Expr& first, const Expr& count, CodeBuilder::Values& totals, Step body) {
    // Only along the channels. Two taps read the same pixels, and keeping those would spill the
    // tile.
    int64_t unrolled = mod(depth_.back(), 2) == 0 ? 2 : mod(depth_.back(), 3) == 0 ? 3 : 1;
    // A separate addition may write any register. Over two steps LLVM loses track, and spills.
    if (!dot_->accumulates) unrolled = 1;
    unrolled = std::max(unrolled, op_.getCodesInElement());
    Extents loops(ArrayRef(depth_).take_front(steps_.first));
    loops.push_back(floorDiv(count, unrolled));
    reductionLoops(code(), Combiner::Add, kGemmBlocks, loops, unrolled, totals, [&](auto at) {
      for (int64_t i = 0; i < unrolled; ++i) {
        Coordinates depth(at.drop_back());
        depth.resize(depth_.size());
        steps_.advance(depth, depth_, first + at.back() * unrolled + i);
        body(depth, totals);
      }
    });
  }

  void forEachRun(CodeBuilder::Values& totals, const Coordinates& panel, ArrayRef<Coordinates> rows,
                  Step body) {
    const size_t vectors = totals.size() / rows.size();
    const int64_t unrolled = std::gcd(run_, kMaxUnrolledRun);
    const Type sum = dot_->sumBits != 0 ? code().getIntegerType(dot_->sumBits) : operandType();
    Extents loops = depth_;
    loops.back() = floorDiv(loops.back(), run_);
    reductionLoops(code(), Combiner::Add, kGemmBlocks, loops, 1, totals, [&](ArrayRef<Expr> at) {
      CodeBuilder::Values sums(totals.size(),
                               code().constant(code().getZeroAttr(sum), code().lanesOf(sum)));
      Coordinates depth(at);
      code().loop(0, run_ / unrolled, sums, [&](const Expr& round) {
        for (int64_t i = 0; i < unrolled; ++i) {
          depth.back() = at.back() * run_ + round * unrolled + i;
          body(depth, sums);
        }
      });
      dot_->swapHalves(code(), sums, vectors);
      for (size_t vector = 0; vector < vectors; ++vector) {
        const Value scale = op_.getScales() ? scalesOf(panel, at.back() * run_, vector) : Value();
        for (size_t i = vector; i < totals.size(); i += vectors) {
          Scalar whole = dot_->widen(code(), code().wrap(sums[i])).to(elementOf(op_));
          if (op_.getInputScales())
            whole = whole * inputScaleOf(rows[i / vectors], at.back() * run_);
          totals[i] = scale ? multiplyAdd(whole, code().wrap(scale), code().wrap(totals[i]))
                            : code().wrap(totals[i]) + whole;
        }
      }
    });
  }

  Scalar inputScaleOf(Coordinates row, const Expr& step) {
    const Value scales = op_.getInputScales();
    row.back() = floorDiv(step, floorDiv(depth_.back(), shapeOf(scales).back()));
    return code().spread(stage_->read(scales, row, 1), lanes());
  }

  Value scalesOf(Coordinates panel, const Expr& step, int64_t vector) {
    const Buffer& scales = stage_->buffer(op_.getScales());
    const int64_t column = vector * lanes();
    panel.truncate(op_.getBatchRank() + 1);
    panel.back() += placeOf(column) / op_.getWidth();
    panel.append({floorDiv(step, floorDiv(depth_.back(), scales.shape.end()[-2])),
                  column % op_.getWidth() + laneOf(lanes())});
    const Expr offset = scales.offsetOf(panel);
    return inOrder(load(code(), scales, offset, lanes())).to(elementOf(op_));
  }

  Expr rowTileOf(ArrayRef<Span> blocks) const {
    const auto rowBlocks = blocks.slice(groupLoop_ + 1, rowTiles_.size());
    return linearize(llvm::map_to_vector(rowBlocks, [](const Span& block) { return block.index; }),
                     rowTiles_);
  }

  /// Where the matrix under the panels has an element.
  Access unpackedAt(const Expr& panel, const Expr& step, const Expr& column) {
    SmallVector<Access> accesses;
    Stage::traceReads(op_.getPanels(), {panel, step, column, 0}, accesses);
    return accesses.front();
  }

  /// Whether that matrix is stored with its steps, and not its columns, next to each other.
  bool isTurned() {
    return stage_->offsetOf(unpackedAt(0, laneOf(lanes()), 0)).slope(kLane) == Expr(1);
  }

  /// Each tile fetches its share of the panel that the next group has in this one's place.
  void prefetchUnpacked(ArrayRef<Span> blocks, const Expr& panel) {
    const int64_t depth = depth_.back().constant();
    const int64_t perLine = kLineBytes / bytesOf(panels().element);
    const bool turned = isTurned();
    const int64_t linesInRun = llvm::divideCeil(turned ? depth : width_, perLine);
    const int64_t lines = linesInRun * (turned ? width_ : depth);
    const Expr share = min(ceilDiv(lines, product(rowTiles_)), kMaxLinesAhead);
    const Expr next = min(panel + groupPanels_, panels().shape[0] - 1);
    const Expr first = rowTileOf(blocks) * share;
    code().loop(min(first, lines), min(first + share, lines), [&](const Expr& line) {
      const Expr run = floorDiv(line, linesInRun);
      const Expr along = mod(line, linesInRun) * perLine;
      const Access access = turned ? unpackedAt(next, along, run) : unpackedAt(next, run, along);
      const Buffer& matrix = stage_->buffer(access.tensor);
      prefetch(code(), matrix, stage_->offsetOf(access) * bytesOf(matrix.element));
    });
  }

  /// Spreads fetching the next group of panels evenly over the work on this one.
  void prefetchNextGroup(ArrayRef<Span> blocks, Coordinates panel, const Expr& step) {
    const Expr panelSteps = product(depth_);
    const Expr share = ceilDiv(stepBytes(), product(rowTiles_));
    const int64_t most = share.asConstant().value_or(stepBytes());
    if (step.constant() * most % kLineBytes >= most) return;
    panel[op_.getBatchRank()] = (blocks[groupLoop_].index + 1) * groupPanels_;
    const Expr done = (rowTileOf(blocks) * groupPanels_ + blocks.back().index) * panelSteps + step;
    prefetch(code(), panels(), panels().offsetOf(panel) * bytesOf(panels().element) + done * share);
  }

  /// With several rows, too few loads are in flight for the CPU to run ahead of them by itself.
  void prefetchAhead(Coordinates panel, const Expr& step) {
    const int64_t bytes = stepBytes() * op_.getWidth() / width_;
    if (step.constant() * bytes % kLineBytes >= bytes) return;
    for (int64_t part = 0; part < width_ / op_.getWidth(); ++part) {
      const Expr now = panels().offsetOf(panel) * bytesOf(panels().element) + step * bytes;
      for (int64_t line = 0; line < bytes; line += kLineBytes)
        prefetch(code(), panels(), now + kStreamAheadBytes + line);
      panel.front() += panelStride_;
    }
  }

  /// Starts fetching what the epilogue reads and writes in large tensors, while the tile
  /// multiplies.
  void prefetchEpilogue(Coordinates row, int64_t columns) {
    row.back() += laneOf(columns);
    SmallVector<Access> accesses;
    stage_->stage().traceEpilogue(row, accesses);
    for (const Access& access : accesses) {
      const Buffer& buffer = stage_->buffer(access.tensor);
      const int64_t bytes = bytesOf(buffer.element);
      const Expr offset = stage_->offsetOf(access);
      if (access.dependsOnData() || buffer.ringRows != 0 || offset.slope(kLane) != Expr(1) ||
          (!overwrites() &&
           likelySize(product(buffer.shape)) * bytes < 2 * code().target().l2Bytes)) {
        continue;
      }
      for (int64_t line = 0; line < columns * bytes; line += kLineBytes)
        prefetch(code(), buffer, offset.with(kLane, 0) * bytes + line);
    }
  }

  Type operandType() {
    if (dot_->kind == DotInstruction::kBfloat) return code().getBF16Type();
    if (dot_->operandBits != 0) return code().getIntegerType(dot_->operandBits);
    return op_.getScales() && elementOf(op_.getInput()).isInteger() ? code().getI32Type()
                                                                    : elementOf(op_);
  }

  /// One vector of the tile's weights for a step.
  Scalar weightsOf(Coordinates panel, const Expr& step, int64_t vector) {
    const int64_t group = op_.getGroup();
    const int64_t column = vector * lanes();
    const int64_t part = mod(step, op_.getCodesInElement()).constant();
    panel[op_.getBatchRank()] += placeOf(column) / op_.getWidth();
    const Expr within =
        (floorDiv(step, op_.getCodesInElement()) * op_.getWidth() + column % op_.getWidth()) *
        group;
    const Expr offset = panels().offsetOf(panel) + within;
    Scalar codes =
        inOrder(load(code(), panels(), offset + laneOf(lanes() * group), lanes() * group));
    const Type operand = operandType();
    if (const auto bits = static_cast<int64_t>(op_.getBits()); bits != 0) {
      codes = codes.toUnsigned(code().getIntegerType(8 * bytesOf(operand)));
      codes = (codes.apply<arith::ShRUIOp>(codes.like(part * bits)) & ((1 << bits) - 1)) +
              op_.getOffset();
    }
    return codes.to(operand);
  }

  /// Unless the panel's slot holds it already.
  void decodePanel(const Coordinates& panel) {
    const Scalar number = code().index(panel.front());
    code().when(load(code(), decodedPanels_, slot_, 1) != number, [&] {
      store(code(), decodedPanels_, slot_, 1, number);
      if (packs_) return packPanel(panel.front());
      const int64_t count = op_.getCodesInElement();
      code().loop(0, floorDiv(product(depth_), count), [&](const Expr& element) {
        for (int64_t i = 0; i < count * width_ / lanes(); ++i) {
          const Expr step = element * count + i % count;
          store(code(), decoded_, decodedOffset(step, i / count), lanes() * op_.getGroup(),
                weightsOf(panel, step, i / count));
        }
      });
    });
  }

  /// In square tiles, which registers turn if need be.
  void packPanel(const Expr& panel) {
    const bool turned = isTurned();
    const Expr lane = laneOf(lanes());
    code().loop(0, floorDiv(depth_.back(), lanes()), [&](const Expr& block) {
      for (int64_t vector = 0; vector < width_ / lanes(); ++vector) {
        CodeBuilder::Values square;
        for (int64_t i = 0; i < lanes(); ++i) {
          const Coordinates position = {panel, block * lanes() + (turned ? lane : i),
                                        vector * lanes() + (turned ? i : lane), 0};
          const Scalar read = stage_->read(op_.getPanels(), position, lanes());
          square.push_back(code().spread(read.to(operandType()), lanes()));
        }
        if (turned) code().transpose(square);
        for (int64_t i = 0; i < lanes(); ++i)
          store(code(), decoded_, decodedOffset(block * lanes() + i, vector), lanes(), square[i]);
      }
    });
  }

  Expr decodedOffset(const Expr& step, int64_t vector) {
    const int64_t count = lanes() * op_.getGroup();
    return decoded_.offsetOf({slot_, step, vector * count + laneOf(count)});
  }

  /// One step along K.
  void multiply(ArrayRef<Coordinates> rows, ArrayRef<Expr> depth, const Coordinates& panel,
                CodeBuilder::Values& totals) {
    const int64_t group = op_.getGroup();
    const auto input = [&](const Coordinates& row) {
      const Coordinates position = inputPosition(row, depth, laneOf(group));
      return stage_->read(op_.getInput(), position, group).to(operandType());
    };
    const auto weights = [&](int64_t vector) {
      const Expr step = linearize(depth, depth_);
      return decodes_
                 ? inOrder(load(code(), decoded_, decodedOffset(step, vector), lanes() * group))
                 : weightsOf(panel, step, vector);
    };
    // On two rows, the registers of a pair take the first halves of the columns, then the second.
    const int64_t vectors = totals.size() / rows.size();
    CodeBuilder::Values whole(vectors);
    updateTile(
        totals, rows.size() / dot_->rows,
        [&](int64_t row) -> Value {
          if (dot_->rows == 1) return broadcastGroup(input(rows[row]));
          const Value upper = code().spread(input(rows[2 * row]), group);
          return code().shuffle(upper, code().spread(input(rows[2 * row + 1]), group),
                                llvm::to_vector(llvm::seq(2 * group)));
        },
        [&](int64_t vector) -> Value {
          Value& loaded = whole[vector % vectors];
          if (!loaded) loaded = weights(vector % vectors);
          const int64_t count = lanes() * group / dot_->rows;
          return code().takeLanes(loaded, vector / vectors * count, count);
        },
        [&](Value left, Value right, Value total) {
          return dot_->accumulate(code(), code().wrap(left), code().wrap(right),
                                  code().wrap(total));
        });
  }

  Value broadcastGroup(Scalar elements) {
    const int64_t group = op_.getGroup();
    if (group == 1) return code().spread(elements, lanes());
    const Value word = vector::BitCastOp::create(code(), VectorType::get({1}, code().getI32Type()),
                                                 code().spread(elements, group));
    const Scalar words = code().shuffle(word, word, SmallVector<int64_t>(lanes(), 0));
    return vector::BitCastOp::create(code(), VectorType::get({group * lanes()}, elements.element()),
                                     words);
  }

  SmallVector<TileFinisher::Piece> piecesOf(const Coordinates& row, ArrayRef<Chunk> chunks,
                                            ArrayRef<Value> sums) {
    SmallVector<TileFinisher::Piece> pieces;
    // Two registers of results narrow into one.
    const bool narrows = llvm::any_of(stage_->stage().outputs(),
                                      [](Value output) { return bytesOf(elementOf(output)) < 4; });
    for (size_t i = 0; i < chunks.size(); ++i) {
      Chunk chunk = chunks[i];
      Value elements = code().takeLanes(sums[i], 0, chunk.lanes);
      if (narrows && i + 1 < chunks.size() && chunks[i + 1].lanes == lanes() &&
          chunks[i + 1].offset == chunk.offset + lanes()) {
        chunk.lanes *= 2;
        elements = code().shuffle(elements, sums[++i], llvm::to_vector(llvm::seq(chunk.lanes)));
      }
      pieces.push_back({columnsAt(row, chunk), chunk.lanes, elements});
    }
    return pieces;
  }

  /// The last panel of a symbolic number of columns: its whole vectors, then single columns.
  void finishRagged(ArrayRef<Value> totals, function_ref<Coordinates(const Expr&)> rowAt) {
    const int64_t rows = std::ssize(totals) * lanes() / width_;
    const Buffer tile = allocate(code(), {rows, width_}, elementOf(op_));
    for (auto [index, total] : llvm::enumerate(totals))
      store(code(), tile, index * lanes() + laneOf(lanes()), lanes(), total);
    code().loop(0, rows, [&](const Expr& row) {
      inVectors(code(), mod(box_.extents.back(), width_), lanes(),
                [&](const Expr& column, int64_t count) {
                  Coordinates position = rowAt(row);
                  position.back() += column;
                  const Scalar sum = load(code(), tile, tile.offsetOf({row, column}), count);
                  stage_->finish(position, count, sum + stage_->start(position, count));
                });
    });
  }

  StageEmitter* stage_;
  GemmOp op_;
  Indexing indexing_;
  Box box_;
  const DotInstruction* dot_;
  GemmTiling tiling_;
  size_t columnAxis_;
  /// Of a tile: a whole number of panels.
  int64_t width_;
  /// Whether the panels are views of a matrix, and so have a shape but no memory.
  bool packs_;
  Buffer panels_;
  /// Between the panels of a tile.
  int64_t panelStride_ = 1;
  /// In steps; 0 if all of them add straight to the tile.
  int64_t run_ = 0;
  /// The taps, then the channel groups.
  Extents depth_;
  /// How many of the result's axes are looped over outside the panel groups.
  size_t outerAxes_ = 0;
  Run steps_;
  Run rows_;
  int64_t tileRows_ = 1;

  /// The batch, the strips, the panel groups, the outer row dimensions, the row tiles, the panels
  /// of a group.
  LoopNest loops_;
  size_t groupLoop_ = 0;
  int64_t groupPanels_ = 1;
  bool columnsFromGroup_ = false;
  Extents rowTiles_;
  bool prefetches_ = false;
  bool streams_ = false;
  /// Whether tiles read `decoded_`, which has a slot for each panel of a group.
  bool decodes_ = false;
  Buffer decoded_;
  Buffer decodedPanels_;  ///< The number of the panel in each slot.
  Expr slot_;             ///< Of the present tile.
};

}  // namespace

Nest planGemm(StageEmitter& stage, const Box& box) {
  GemmNest nest(stage, box);
  return {nest.units(),
          [nest](const Expr& begin, const Expr& end) mutable { nest.emit(begin, end); }};
}

}  // namespace heddle::cpu
