// Element-wise work and reductions, for every shape and type.

#include "compiler/gpu/kernels/gemm_tile.h"
#include "compiler/gpu/kernels/parts.h"
#include "compiler/nests/summation.h"

namespace heddle::gpu {

using namespace mlir;
using namespace graph;

namespace {

constexpr int64_t kThreads = 128;
constexpr int64_t kMaxVector = 8;
// A tile of a transpose reads and writes whole 128-byte lines of floats.
constexpr int64_t kTransposeSide = 32;
constexpr int64_t kMinTransposeSide = 8;

// The threads of a block share each sum that is this long and runs along memory, or that is longer
// still and one of too few to occupy the GPU.
constexpr int64_t kMinSharedRun = 16;
constexpr int64_t kMinSharedSum = 64;
constexpr int64_t kResultsThatFill = 16 << 10;
constexpr int64_t kSharedTile = 512;

// Neighbouring windows of up to this width share their loads.
constexpr int64_t kWidestSharedWindow = 7;
constexpr int64_t kResultsWorthLongStrips = 256 << 10;

/// The offset of the largest tensor that is read, or 0 if that comes from data.
Expr mainOffset(ArrayRef<Access> accesses) {
  const auto* largest = llvm::max_element(accesses, [](const Access& a, const Access& b) {
    return likelySize(sizeOf(a.tensor)) < likelySize(sizeOf(b.tensor));
  });
  if (largest == accesses.end() || largest->dependsOnData()) return 0;
  return linearize(largest->position, shapeOf(largest->tensor));
}

Coordinates freshPosition(TileBuilder& code, ArrayRef<Expr> shape) {
  return llvm::map_to_vector<4>(
      shape, [&](const Expr& extent) { return code.freshVariable({0, extent.range().high - 1}); });
}

bool stepsByOne(const Expr& offset, const Expr& variable) {
  return variable.asAtom() != nullptr && offset.slope(variable.asAtom()->id) == Expr(1);
}

/// The axis along which the input of `tensor` lies in memory, if that is not the last.
std::optional<size_t> transposedAxis(TileBuilder& code, Value tensor) {
  const Extents shape = shapeOf(tensor);
  if (shape.size() < 2 || likelySize(shape.back()) < kMinTransposeSide) return std::nullopt;
  const Coordinates position = freshPosition(code, shape);
  SmallVector<Access> accesses;
  Stage::traceReads(tensor, position, accesses);
  const Expr offset = mainOffset(accesses);
  if (!offset.usesVariable(position.back().asAtom()->id)) return std::nullopt;
  for (const size_t axis : llvm::seq(shape.size() - 1)) {
    if (stepsByOne(offset, position[axis]) && likelySize(shape[axis]) >= kMinTransposeSide)
      return axis;
  }
  return std::nullopt;
}

Part overSquares(TileBuilder& code, const Extents& shape, size_t rowAxis,
                 std::function<void(const Patch&)> body) {
  const TileShape tile = {coveringSize(shape[rowAxis], kTransposeSide),
                          coveringSize(shape.back(), kTransposeSide)};
  Extents grid = shape;
  grid[rowAxis] = ceilDiv(grid[rowAxis], tile[kRows]);
  grid.back() = ceilDiv(grid.back(), tile[kColumns]);
  return {product(grid), [=, &code](const Expr& unit) {
            Coordinates at = delinearize(unit, grid);
            at[rowAxis] = code.span(kRows, at[rowAxis] * tile[kRows], tile[kRows], shape[rowAxis]);
            at.back() =
                code.span(kColumns, at.back() * tile[kColumns], tile[kColumns], shape.back());
            body({at, code.maskOf(at[rowAxis] + at.back()), tile});
          }};
}

class ReductionEmitter {
 public:
  explicit ReductionEmitter(StageEmitter& stage)
      : stage_(&stage),
        op_(cast<Reduction>(stage.stage().anchor())),
        indexing_(op_.getIndexing()),
        shape_(shapeOf(op_->getResult(0))),
        accumulator_(accumulatorFor(elementOf(op_->getResult(0)))) {
    for (const Factor& factor : llvm::drop_begin(indexing_.factors, shape_.size()))
      reduced_.push_back(factor.size);
  }

  Part plan() {
    const int64_t length = likelySize(product(reduced_));
    if (length >= kMinSharedRun && runsAlongMemory()) return shared(kColumns);
    if (length >= kMinSharedSum && likelySize(product(shape_)) < kResultsThatFill)
      return shared(kRows);
    if (const std::optional<Part> part = inStrips()) return *part;
    return overElements(code(), shape_, accumulator_,
                        [*this](const Patch& patch) mutable { emitSeparate(patch); });
  }

 private:
  TileBuilder& code() const { return stage_->code(); }

  bool runsAlongMemory() const {
    Extents all = shape_;
    all.append(reduced_);
    const Coordinates factors = freshPosition(code(), all);
    SmallVector<Access> accesses;
    stage_->stage().traceAnchor(factors, accesses);
    const Expr offset = mainOffset(accesses);
    for (size_t factor = all.size(); factor-- > shape_.size();) {
      if (all[factor] != 1) return stepsByOne(offset, factors[factor]);
    }
    return false;
  }

  Scalar identity(TileShape tile) {
    return code().constant(identityOf(op_.getCombiner(), accumulator_), tile);
  }

  /// `sum` with one more term, where `mask` is set.
  Scalar addTerm(Value sum, Coordinates factors, ArrayRef<Expr> reduced, Value mask = {}) {
    llvm::append_range(factors, reduced);
    const auto read = [&](size_t operand) {
      return stage_->read(op_->getOperand(operand), indexing_.positionIn(operand, factors))
          .to(accumulator_);
    };
    const Scalar before = code().wrap(sum);
    const Scalar first = read(0);
    const Scalar after = op_->getNumOperands() == 1
                             ? code().combine(op_.getCombiner(), before, first)
                             : code().multiplyAdd(first, read(1), before);
    return code().where(mask, after, before);
  }

  void loops(ArrayRef<Expr> extents, TileBuilder::Values& sums,
             function_ref<void(ArrayRef<Expr>)> body) {
    reductionLoops(code(), op_.getCombiner(), kReductionBlocks, extents, 1, sums, body);
  }

  /// Each thread makes whole results.
  void emitSeparate(const Patch& patch) {
    TileBuilder::Values sums = {identity(patch.shape)};
    loops(reduced_, sums,
          [&](ArrayRef<Expr> reduced) { sums[0] = addTerm(sums[0], patch.position, reduced); });
    stage_->finish(patch.position, patch.mask, code().wrap(sums[0]));
  }

  /// Each thread makes a strip of results along the last axis on which windows overlap, and loads
  /// each of their elements and weights once.
  std::optional<Part> inStrips() {
    if (!isa<ConvOp, PoolOp>(*op_)) return std::nullopt;
    const int64_t strip = likelySize(product(shape_)) >= kResultsWorthLongStrips ? 4 : 2;
    for (int64_t axis = std::ssize(shape_) - 2; axis >= 0; --axis) {
      const Expr& at = indexing_.operands[0][axis];
      const std::optional<Expr> stride = at.slope(axis);
      for (auto [tap, taps] : llvm::enumerate(reduced_)) {
        const std::optional<Expr> dilation = at.slope(shape_.size() + tap);
        if (!stride || !dilation || *dilation == 0 || !taps.isConstant() ||
            taps.constant() > kWidestSharedWindow || !provablyAtMost(strip, shape_[axis]) ||
            !provablyAtMost(*stride, (taps - 1) * *dilation))
          continue;
        Extents strips = shape_;
        strips[axis] = ceilDiv(shape_[axis], strip);
        return overElements(code(), strips, accumulator_,
                            [=, tap = tap, *this](const Patch& patch) mutable {
                              emitStrip(patch, axis, strip, tap);
                            });
      }
    }
    return std::nullopt;
  }

  void emitStrip(const Patch& patch, int64_t axis, int64_t strip, size_t tap) {
    // The last strip overlaps the one before it, and leaves the shared results to that.
    const Expr start = patch.position[axis] * strip;
    const bool isRagged = mod(shape_[axis], strip) != 0;
    const Expr first = isRagged ? min(start, shape_[axis] - strip) : start;
    const auto positionOf = [&](int64_t result) {
      Coordinates position = patch.position;
      position[axis] = first + result;
      return position;
    };
    Extents looped = reduced_;
    looped[tap] = 1;
    TileBuilder::Values sums(strip, identity(patch.shape));
    reductionLoops(code(), op_.getCombiner(), kReductionBlocks, looped, reduced_[tap].constant(),
                   sums, [&](ArrayRef<Expr> steps) {
                     Coordinates reduced(steps);
                     for (const int64_t step : llvm::seq(reduced_[tap].constant())) {
                       reduced[tap] = step;
                       for (auto [result, sum] : llvm::enumerate(sums))
                         sum = addTerm(sum, positionOf(result), reduced);
                     }
                   });
    for (auto [result, sum] : llvm::enumerate(sums)) {
      const Value isOwn = isRagged ? (code().index(start - first) <= result).value() : Value();
      stage_->finish(positionOf(result), code().both(patch.mask, isOwn), code().wrap(sum));
    }
  }

  /// The reduced elements lie along `axis` of the tile, and the results along the other.
  Part shared(TileAxis axis) {
    const TileAxis other = axis == kRows ? kColumns : kRows;
    const Expr results = product(shape_);
    const Expr length = product(reduced_);
    TileShape tile = {};
    // Neighbouring results lie side by side in memory: a sector of them at the least.
    tile[axis] = coveringSize(length, axis == kRows ? kSharedTile / kMaxVector : kSharedTile);
    tile[other] = coveringSize(results, kSharedTile / tile[axis]);
    tile[axis] = coveringSize(length, kSharedTile / tile[other]);
    return {ceilDiv(results, tile[other]), [=, *this](const Expr& unit) mutable {
              const Expr result = code().span(other, unit * tile[other], tile[other], results);
              const Coordinates position = delinearize(result, shape_);
              TileBuilder::Values sums = {identity(tile)};
              loops(ceilDiv(length, tile[axis]), sums, [&](ArrayRef<Expr> step) {
                const Expr at = code().span(axis, step[0] * tile[axis], tile[axis], length);
                sums[0] = addTerm(sums[0], position, delinearize(at, reduced_), code().maskOf(at));
              });
              stage_->finish(position, code().maskOf(result),
                             code().reduce(code().wrap(sums[0]), axis, op_.getCombiner()));
            }};
  }

  StageEmitter* stage_;
  Reduction op_;
  Indexing indexing_;
  Extents shape_;
  Extents reduced_;
  Type accumulator_;
};

}  // namespace

Part overElements(TileBuilder& code, const Extents& shape, Type element,
                  std::function<void(const Patch&)> body) {
  const Expr count = product(shape);
  const auto widthDividing = [&](const Expr& extent) {
    int64_t width = std::min(kMaxVector, kCopyBytes / bytesOf(element));
    while (mod(extent, width) != 0) width /= 2;
    return width;
  };
  // A vector that stays inside one row costs one division for all its elements.
  const int64_t inRow = shape.empty() ? 1 : widthDividing(shape.back());
  const int64_t width = inRow > 1 ? inRow : widthDividing(count);
  const Expr vectors = floorDiv(count, width);
  const TileShape tile = {coveringSize(vectors, kThreads), width};
  return {ceilDiv(vectors, tile[kRows]), [=, &code](const Expr& unit) {
            const Expr vector = code.span(kRows, unit * tile[kRows], tile[kRows], vectors);
            const Expr offset = vector * width + code.span(kColumns, 0, width, width);
            body({delinearize(offset, shape), code.maskOf(vector), tile});
          }};
}

Part planElementwise(StageEmitter& stage, Value tensor, const Coordinates& offset) {
  const auto body = [=, &stage](const Patch& patch) {
    stage.finish(translate(patch.position, offset), patch.mask, stage.read(tensor, patch.position));
  };
  const std::optional<size_t> axis = transposedAxis(stage.code(), tensor);
  return axis ? overSquares(stage.code(), shapeOf(tensor), *axis, body)
              : overElements(stage.code(), shapeOf(tensor), elementOf(tensor), body);
}

SmallVector<Part> planBorders(StageEmitter& stage, PadOp pad) {
  const Extents padded = shapeOf(pad.getType());
  const Extents inner = shapeOf(pad.getInput());
  const Extents low(pad.getLow().getValues());
  SmallVector<Part> parts;
  // Each axis takes both its margins, less what the earlier axes have covered.
  Extents slab = padded;
  for (const size_t axis : llvm::seq(padded.size())) {
    slab[axis] = padded[axis] - inner[axis];
    parts.push_back(
        overElements(stage.code(), slab, elementOf(pad), [=, &stage](const Patch& patch) mutable {
          Coordinates at = patch.position;
          for (const size_t earlier : llvm::seq(axis)) at[earlier] += low[earlier];
          at[axis] += inner[axis] * min(max(at[axis] - low[axis] + 1, 0), 1);
          stage.code().store(stage.pointerTo(pad), linearize(at, padded),
                             stage.code().constant(pad.getFill()), patch.mask);
        }));
    slab[axis] = inner[axis];
  }
  return parts;
}

Part planReduction(StageEmitter& stage) { return ReductionEmitter(stage).plan(); }

}  // namespace heddle::gpu
