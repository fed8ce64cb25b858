#include "compiler/nests/split_reductions.h"

#include "compiler/constants/constants.h"
#include "compiler/dialects/graph/builder.h"
#include "compiler/nests/index_builder.h"
#include "compiler/transforms/named_pass.h"

namespace heddle::graph {

using namespace mlir;

namespace {

struct Limits {
  /// How many parts fill the device.
  int64_t wantedParts;
  /// A part computes up to this many results that are neighbours in the input.
  int64_t partWidth;
  /// Fewer elements in a part, or fewer pieces, do not repay the second kernel.
  int64_t minPartSize;
  int64_t minPieces;
};

constexpr Limits kGpuLimits = {512, 1, 2048, 4};
constexpr Limits kCpuLimits = {64, 32, 16384, 8};

/// Slices the operands of maps, and not their results, which would then have to be stored.
Value sliceEarly(Builder& b, Value tensor, int64_t axis, int64_t start, int64_t count) {
  auto map = tensor.getDefiningOp<MapOp>();
  if (!map || !map->hasOneUse()) return b.sliceAxis(tensor, axis, start, count);
  const auto operands = llvm::map_to_vector(
      map.getInputs(), [&](Value operand) { return sliceEarly(b, operand, axis, start, count); });
  Extents shape = shapeOf(tensor);
  shape[axis] = count;
  Operation* sliced = map->clone();
  sliced->setOperands(operands);
  sliced->getResult(0).setType(tensorType(shape, elementOf(tensor)));
  return b.insert(sliced)->getResult(0);
}

/// Reduces each of `pieces` equal pieces along `axis`, and along the `others`, which are sorted.
Value reducePieces(Builder& b, Value input, Combiner combiner, int64_t axis, int64_t pieces,
                   ArrayRef<int64_t> others) {
  Extents shape = shapeOf(input);
  shape[axis] = floorDiv(shape[axis], pieces);
  shape.insert(shape.begin() + axis, pieces);
  SmallVector<int64_t> axes = {axis + 1};
  for (const int64_t other : others) axes.push_back(other < axis ? other : other + 1);
  llvm::sort(axes);
  const Value partial = b.reduce(b.reshape(input, shape), combiner, axes);
  shape = shapeOf(partial);
  shape.erase(shape.begin() + axis + 1);
  return b.reshape(partial, shape);
}

void split(ReduceOp op, const Limits& limits) {
  const ArrayRef<int64_t> axes = op.getAxes();
  // Partial results would round to 16 bits.
  if (axes.empty() || elementOf(op).isF16() || elementOf(op).isBF16()) return;
  const Extents shape = shapeOf(op.getInput());
  const int64_t width = std::clamp<int64_t>(
      likelySize(product(ArrayRef(shape).drop_front(axes.back() + 1))), 1, limits.partWidth);
  // A symbol may well be 1, and then there must still be enough to cut.
  int64_t length = 1;
  for (const int64_t axis : axes) length *= shape[axis].asConstant().value_or(1);
  int64_t wanted = std::min(limits.wantedParts * width / std::max(likelySize(sizeOf(op)), width),
                            length * width / limits.minPartSize);
  if (wanted < limits.minPieces || sizeOf(op) == 0 || ConstantAnalysis().isKnown(op)) return;

  // The first step keeps the outer axes that are short, and cuts the next. So each piece is a run
  // of the input, and the thread that wrote it is likely to be the one that reads it.
  SmallVector<int64_t> others;
  std::optional<int64_t> cut;
  for (const int64_t axis : axes) {
    const std::optional<int64_t> extent = shape[axis].asConstant();
    if (!extent || cut || wanted < 2) {
      others.push_back(axis);
    } else if (*extent <= 2 * wanted) {
      wanted /= *extent;
    } else {
      cut = axis;
    }
  }

  Builder b(op.getLoc(), op);
  const Combiner combiner = op.getCombiner();
  Value total;
  if (!cut) {
    total = b.reduce(b.reduce(op.getInput(), combiner, others), combiner, axes);
  } else {
    const int64_t extent = shape[*cut].constant();
    int64_t pieces = wanted;
    while (pieces < 2 * wanted && extent % pieces != 0) ++pieces;
    const int64_t rest = extent % pieces;
    const Value even =
        rest == 0 ? op.getInput() : sliceEarly(b, op.getInput(), *cut, 0, extent - rest);
    total = b.reduce(reducePieces(b, even, combiner, *cut, pieces, others), combiner, axes);
    if (rest != 0) {
      const Value tail = sliceEarly(b, op.getInput(), *cut, extent - rest, rest);
      total = b.map(total, b.reduce(tail, combiner, axes),
                    [&](Scalar x, Scalar y) { return combine(combiner, x, y); });
    }
  }
  op.replaceAllUsesWith(total);
  op.erase();
}

struct SplitReductionsPass : NamedPass<SplitReductionsPass> {
  static constexpr StringRef kName = "graph-split-reductions";
  static constexpr StringRef kSummary = "Give long reductions with few results two steps";

  explicit SplitReductionsPass(const Limits& limits) : limits(limits) {}

  void runOnOperation() override {
    getOperation().walk([&](ReduceOp op) { split(op, limits); });
  }

  Limits limits;
};

}  // namespace

std::unique_ptr<Pass> createSplitReductionsPass(bool forGpu) {
  return std::make_unique<SplitReductionsPass>(forGpu ? kGpuLimits : kCpuLimits);
}

}  // namespace heddle::graph
