// Matrix products and dense convolutions, as outer products on a tile of accumulators.

#include "compiler/cpu/absent_taps.h"
#include "compiler/cpu/gemm_tile.h"
#include "compiler/cpu/loop_nest.h"
#include "compiler/cpu/nests.h"
#include "compiler/cpu/vector_run.h"
#include "compiler/dialects/cpu/dialect.h"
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

class GemmNest {
 public:
  GemmNest(StageEmitter& stage, const Box& box)
      : stage_(&stage),
        op_(cast<GemmOp>(stage.stage().anchor())),
        indexing_(op_.getIndexing()),
        box_(box),
        tiling_(code().target(), elementOf(op_)),
        columnAxis_(box.extents.size() - 1),
        width_(op_.getWidth()) {
    for (const Factor& factor :
         ArrayRef(indexing_.factors).drop_front(box.extents.size()).drop_back())
      depth_.push_back(factor.size);
    chooseOuterAxes();
    chooseSteps();
    chooseRows();
    planLoops();
  }

  Expr units() const { return loops_.units(); }
  void emit(const Expr& begin, const Expr& end) {
    loops_.emit(code(), begin, end, [&](ArrayRef<Span> blocks) { emitTile(blocks); });
  }

 private:
  CodeBuilder& code() const { return stage_->code(); }
  int64_t lanes() const { return tiling_.lanes(); }
  const Buffer& panels() const { return stage_->buffer(op_->getOperand(1)); }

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

  /// Outermost after the batch, groups of panels that stay in L2 while all rows pass by.
  void planLoops() {
    const Expr& columns = box_.extents.back();
    Blocks panelBlocks = Blocks::fixed(columns, width_);
    if (!panelBlocks.tailCount.isConstant()) panelBlocks.tailCount = min(panelBlocks.tailCount, 1);
    const int64_t panelCount = likelySize(panelBlocks.total());
    const int64_t fitting = code().target().l2Bytes / 3 / likelySize(product(depth_) * stepBytes());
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
    if (isResident) {
      groupLoop_ = loops_.addEach(1);
    } else {
      groupLoop_ = loops_.add(groupPanels_ == 1 ? panelBlocks
                                                : Blocks::fixed(columns, width_ * groupPanels_));
    }
    for (; axis < rows_.first; ++axis) {
      loops_.addEach(box_.extents[axis]);
      rowTiles_.push_back(box_.extents[axis]);
    }
    const Blocks rowBlocks = Blocks::balanced(rows_.extentIn(box_.extents), tileRows_);
    loops_.add(rowBlocks);
    rowTiles_.push_back(rowBlocks.total());
    if (isResident) {
      loops_.add(panelBlocks);
    } else {
      loops_.add({groupPanels_, width_});
    }
    columnsFromGroup_ = !isResident && groupPanels_ == 1;
    const int64_t tiles = product(rowTiles_).asConstant().value_or(1);
    prefetches_ = !isResident && tiles > 1 && tiles <= kMaxTilesWorthPrefetching &&
                  product(depth_).isConstant();
  }

  int64_t stepBytes() const { return width_ * GemmOp(op_).getGroup() * bytesOf(panels().element); }

  void emitTile(ArrayRef<Span> blocks) {
    const Span& rowBlock = blocks.drop_back().back();
    const Span& columnBlock = columnsFromGroup_ ? blocks[groupLoop_] : blocks.back();
    const Expr firstColumn = blocks[groupLoop_].start + blocks.back().start;
    const bool isRagged = columnBlock.isTail && !mod(box_.extents.back(), width_).isConstant();
    const int64_t columns = isRagged ? width_ : columnBlock.size;

    Coordinates corner = box_.origin;
    for (size_t axis = 0; axis < rows_.first; ++axis)
      corner[axis] += blocks[axis < groupLoop_ ? axis : axis + 1].start;
    corner.back() += firstColumn;
    SmallVector<Coordinates> rows(rowBlock.size, corner);
    for (auto [index, row] : llvm::enumerate(rows))
      rows_.advance(row, box_.extents, rowBlock.start + index);

    const SmallVector<Chunk> chunks = chunksOf(columns, lanes(), code().target());
    CodeBuilder::Values totals;
    for (const Coordinates& row : rows) {
      for (const Chunk chunk : chunks) {
        totals.push_back(isRagged ? code().constant(code().getZeroAttr(elementOf(op_)), lanes())
                                  : widen(stage_->start(columnsAt(row, chunk), chunk.lanes)));
      }
    }

    for (const Coordinates& row : rows) prefetchEpilogue(row, columns);

    Coordinates panel(ArrayRef(corner).take_front(op_.getBatchRank()));
    panel.push_back(floorDiv(corner.back(), width_));
    panel.resize(panels().shape.size());
    forEachStep(totals, [&](ArrayRef<Expr> depth) {
      const Expr step = linearize(depth, depth_);
      const Expr offset = panels().offsetOf(panel) + step * width_ * op_.getGroup();
      if (prefetches_) prefetchNextGroup(blocks, panel, step);
      multiply(rows, depth, offset, totals);
    });

    for (auto [index, row] : llvm::enumerate(rows)) {
      const ArrayRef<Value> sums = ArrayRef(totals).slice(index * chunks.size(), chunks.size());
      isRagged ? finishRagged(row, sums) : finishRow(row, chunks, sums);
    }
    if (!op_->hasAttr(kAbsentTaps)) return;
    redoWithoutAbsentTaps(*stage_, totals, chunks, [&](const Expr& index) {
      Coordinates row = corner;
      rows_.advance(row, box_.extents, rowBlock.start + index);
      return row;
    });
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

  void forEachStep(CodeBuilder::Values& totals, function_ref<void(ArrayRef<Expr>)> body) {
    const Expr count = steps_.extentIn(depth_);
    // Only along the channels. Two taps read the same pixels, and keeping those would spill the
    // tile.
    const int64_t unrolled = mod(depth_.back(), 2) == 0 ? 2 : mod(depth_.back(), 3) == 0 ? 3 : 1;
    Extents loops(ArrayRef(depth_).take_front(steps_.first));
    loops.push_back(floorDiv(count, unrolled));
    reductionLoops(code(), Combiner::Add, kGemmBlocks, loops, unrolled, totals, [&](auto at) {
      for (int64_t i = 0; i < unrolled; ++i) {
        Coordinates depth(at.drop_back());
        depth.resize(depth_.size());
        steps_.advance(depth, depth_, at.back() * unrolled + i);
        body(depth);
      }
    });
  }

  /// Spreads fetching the next group of panels evenly over the work on this one.
  void prefetchNextGroup(ArrayRef<Span> blocks, Coordinates panel, const Expr& step) {
    const Expr panelSteps = product(depth_);
    panel[op_.getBatchRank()] = (blocks[groupLoop_].index + 1) * groupPanels_;
    const auto rowBlocks = blocks.slice(groupLoop_ + 1, rowTiles_.size());
    const Expr tile = linearize(
        llvm::map_to_vector(rowBlocks, [](const Span& block) { return block.index; }), rowTiles_);
    const Expr done = (tile * groupPanels_ + blocks.back().index) * panelSteps + step;
    prefetch(code(), panels(),
             panels().offsetOf(panel) * bytesOf(panels().element) +
                 done * ceilDiv(stepBytes(), product(rowTiles_)));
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
          likelySize(product(buffer.shape)) * bytes < 2 * code().target().l2Bytes) {
        continue;
      }
      for (int64_t line = 0; line < columns * bytes; line += kLineBytes)
        prefetch(code(), buffer, offset.with(kLane, 0) * bytes + line);
    }
  }

  /// One step along K.
  void multiply(ArrayRef<Coordinates> rows, ArrayRef<Expr> depth, const Expr& panelOffset,
                CodeBuilder::Values& totals) {
    const int64_t group = op_.getGroup();
    const Type operand = group == 1 ? elementOf(op_) : code().getIntegerType(32 / group);
    const size_t vectors = totals.size() / rows.size();
    CodeBuilder::Values left(rows.size());
    CodeBuilder::Values right(vectors);
    const auto update = [&](size_t row, size_t vector) {
      if (!right[vector]) {
        const Scalar loaded =
            load(code(), panels(), panelOffset + vector * lanes() * group + laneOf(lanes() * group),
                 lanes() * group);
        // Otherwise LLVM clusters the loads of two steps, for which there are no registers.
        loaded.value().getDefiningOp<LLVM::LoadOp>().setVolatile_(true);
        right[vector] = loaded.to(operand);
      }
      if (!left[row])
        left[row] = broadcastGroup(
            stage_->read(op_.getInput(), inputPosition(rows[row], depth, laneOf(group)), group)
                .to(operand));
      Value& total = totals[row * vectors + vector];
      total = accumulate(code().wrap(left[row]), code().wrap(right[vector]), code().wrap(total));
    };
    // The inner loop's operands stay in registers, so it takes the shorter side.
    for (size_t i = 0; i < totals.size(); ++i) {
      rows.size() >= vectors ? update(i / vectors, i % vectors)
                             : update(i % rows.size(), i / rows.size());
    }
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

  /// Adds the products of each lane's group to its total.
  Scalar accumulate(Scalar left, Scalar right, Scalar total) {
    if (op_.getGroup() == 1) return multiplyAdd(left, right, total);
    const Target& target = code().target();
    const Type sums = total.value().getType();
    if (target.multipliesBytes()) {
      const std::string name =
          !target.isX86()
              ? "llvm.aarch64.neon.sdot"
              : fmt::format("llvm.x86.avx512.{}.{}",
                            op_.getUnsignedInput() ? "vpdpbusd" : "vpdpwssd", 32 * lanes());
      return code().intrinsic(name, sums, {total, left, right});
    }
    const StringRef name = lanes() == 16  ? "llvm.x86.avx512.pmaddw.d.512"
                           : lanes() == 8 ? "llvm.x86.avx2.pmadd.wd"
                                          : "llvm.x86.sse2.pmadd.wd";
    return total + code().intrinsic(name, sums, {left, right});
  }

  void finishRow(const Coordinates& row, ArrayRef<Chunk> chunks, ArrayRef<Value> sums) {
    // Two registers of results narrow into one.
    const bool narrows = llvm::any_of(stage_->stage().outputs(),
                                      [](Value output) { return bytesOf(elementOf(output)) < 4; });
    for (size_t i = 0; i < chunks.size(); ++i) {
      Chunk chunk = chunks[i];
      Value elements = code().takeLanes(sums[i], 0, chunk.lanes);
      if (narrows && i + 1 < chunks.size() && chunks[i + 1].lanes == lanes()) {
        chunk.lanes *= 2;
        elements = code().shuffle(elements, sums[++i], llvm::to_vector(llvm::seq(chunk.lanes)));
      }
      stage_->finish(columnsAt(row, chunk), chunk.lanes, elements);
    }
  }

  /// The last panel of a symbolic number of columns, one column at a time.
  void finishRagged(const Coordinates& row, ArrayRef<Value> sums) {
    Value all = sums.front();
    for (const Value sum : sums.drop_front())
      all = code().shuffle(all, sum, llvm::to_vector(llvm::seq(laneCount(all) + lanes())));
    code().loop(0, mod(box_.extents.back(), width_), [&](const Expr& column) {
      Coordinates position = row;
      position.back() += column;
      const Value lane =
          arith::IndexCastOp::create(code(), code().getIndexType(), code().index(column));
      const Scalar sum = code().wrap(vector::ExtractOp::create(code(), all, OpFoldResult(lane)));
      stage_->finish(position, 1, sum + stage_->start(position, 1));
    });
  }

  StageEmitter* stage_;
  GemmOp op_;
  Indexing indexing_;
  Box box_;
  GemmTiling tiling_;
  size_t columnAxis_;
  int64_t width_;
  /// The taps, then the channel groups.
  Extents depth_;
  /// How many of the result's axes are looped over outside the panel groups.
  size_t outerAxes_ = 0;
  Run steps_;
  Run rows_;
  int64_t tileRows_ = 1;

  /// The batch, the panel groups, the outer row dimensions, the row tiles, the panels of a group.
  LoopNest loops_;
  size_t groupLoop_ = 0;
  int64_t groupPanels_ = 1;
  bool columnsFromGroup_ = false;
  Extents rowTiles_;
  bool prefetches_ = false;
};

}  // namespace

Nest planGemm(StageEmitter& stage, const Box& box) {
  GemmNest nest(stage, box);
  return {nest.units(),
          [nest](const Expr& begin, const Expr& end) mutable { nest.emit(begin, end); }};
}

}  // namespace heddle::cpu
