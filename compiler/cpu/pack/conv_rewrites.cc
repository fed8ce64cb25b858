#include "compiler/cpu/pack/conv_rewrites.h"

#include "compiler/constants/constants.h"
#include "compiler/cpu/nests/absent_taps.h"
#include "compiler/cpu/vector/gemm_tile.h"
#include "compiler/cpu/vector/loop_nest.h"
#include "compiler/dialects/graph/builder.h"

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

namespace {

constexpr int64_t kMaxMergedPixels = 8;
// The zeros in a merged filter are wasted work, so merging must win clearly.
constexpr double kRequiredGain = 1.25;

bool isUniform(Value image) {
  auto broadcast = image.getDefiningOp<BroadcastOp>();
  return broadcast &&
         product(ArrayRef<Expr>(shapeOf(broadcast.getInput())).drop_front().drop_back()) == 1 &&
         shapeOf(broadcast.getInput()).back() == shapeOf(image).back();
}

}  // namespace

void hoistUniformChannels(ConvOp op) {
  auto concat = op.getInput().getDefiningOp<ConcatOp>();
  const int64_t last = rankOf(op) - 1;
  const Extents filter = shapeOf(op.getFilter());
  if (!concat || std::cmp_not_equal(concat.getAxis(), last) || concat.getNumOperands() != 2 ||
      op.getGroups() != 1 || product(ArrayRef(filter).drop_back(2)) != 1 ||
      llvm::none_of(concat.getInputs(), isUniform)) {
    return;
  }
  graph::Builder builder(op.getLoc(), op.getOperation());
  SmallVector<Value> sums;
  // The small part goes first, so that the large one can add it as it finishes.
  const size_t small = isUniform(concat.getOperand(0)) ? 0 : 1;
  for (const size_t index : {small, 1 - small}) {
    const Value part = concat.getOperand(index);
    const Expr first = index == 0 ? 0 : shapeOf(concat.getOperand(0)).back();
    const Value weights = builder.sliceAxis(op.getFilter(), last - 1, first, shapeOf(part).back());
    const Value input = index == small ? part.getDefiningOp<BroadcastOp>().getInput() : part;
    sums.push_back(
        builder.conv(input, weights, op.getStrides(), op.getDilations(), 1, elementOf(op)));
  }
  const Value total = builder.map(sums[0], sums[1], [](Scalar a, Scalar b) { return a + b; });
  op.replaceAllUsesWith(builder.broadcast(total, shapeOf(op.getType())));
  op.erase();
}

void mergeNeighbours(ConvOp op, const Target& target) {
  const Extents shape = shapeOf(op.getType());
  const Extents filter = shapeOf(op.getFilter());
  if (op.getGroups() != 1 || op.getStrides().empty() || op.getDilations().back() != 1 ||
      !toSizes(filter) || product(filter) == 0 || !ConstantAnalysis().isFolded(op.getFilter())) {
    return;
  }
  const size_t axis = op.getStrides().size() - 1;
  const int64_t stride = op.getStrides().back();
  const int64_t taps = filter[axis].constant();
  const int64_t features = shape.back().constant();
  const Expr& width = shape[axis + 1];
  const GemmTiling tiling(target, elementOf(op));
  const auto cycles = [&](int64_t pixels) {
    return (taps + (pixels - 1) * stride) *
           tiling.cycles(likelySize(floorDiv(width, pixels)), features * pixels);
  };
  int64_t best = 1;
  // One feature is summed along the channels instead, at about a vector of them a cycle.
  double least =
      (features == 1 ? 1.0 * taps * likelySize(width) / tiling.lanes() : cycles(1)) / kRequiredGain;
  for (int64_t pixels = 2; pixels <= kMaxMergedPixels && features < 2 * tiling.lanes(); ++pixels) {
    if (mod(width, pixels) == 0 && cycles(pixels) < least)
      std::tie(best, least) = std::pair(pixels, cycles(pixels));
  }
  if (best == 1) return;

  graph::Builder builder(op.getLoc(), op.getOperation());
  const bool isFloat = elementOf(op).isFloat();
  const TypedAttr absent = isFloat ? builder.getFloatAttr(elementOf(op), -0.0) : TypedAttr();
  // Adding zero leaves no -0 among the real weights.
  const Value weights = builder.map(op.getFilter(), [&](Scalar w) { return isFloat ? w + 0 : w; });
  SmallVector<Value> shifted;
  for (int64_t pixel = 0; pixel < best; ++pixel) {
    shifted.push_back(
        builder.padAxis(weights, axis, pixel * stride, (best - 1 - pixel) * stride, absent));
  }
  const Value widened = builder.concat(shifted, filter.size() - 1);
  if (!ConstantAnalysis().isFolded(widened)) return;
  SmallVector<int64_t> strides(op.getStrides());
  strides.back() *= best;
  Extents merged = shape;
  merged[axis + 1] = floorDiv(width, best);
  merged.back() *= best;
  auto result = ConvOp::create(builder, tensorType(merged, elementOf(op)), op.getInput(), widened,
                               strides, op.getDilations(), 1);
  if (isFloat) result->setAttr(kAbsentTaps, builder.getUnitAttr());
  op.replaceAllUsesWith(builder.reshape(result, shape));
  op.erase();
}

void pairPixels(ConvOp op, const Target& target) {
  Extents input = shapeOf(op.getInput());
  Extents filter = shapeOf(op.getFilter());
  SmallVector<int64_t> strides(op.getStrides());
  if (DotInstruction::choose(target, elementOf(op), op.getInput(), op.getFilter()).depth != 2 ||
      op.getGroups() != 1 || strides.empty() || strides.back() % 2 != 0 ||
      op.getDilations().back() != 1 || mod(input.back(), 2) != 1 || !toSizes(filter) ||
      !input[strides.size()].isConstant()) {
    return;
  }
  const size_t axis = strides.size() - 1;
  // The extra tap of an odd filter must not cost more than the extra channel would.
  if (ceilDiv(filter[axis], 2).constant() * 2 * input.back().constant() >
      filter[axis].constant() * (input.back().constant() + 1))
    return;
  graph::Builder builder(op.getLoc(), op.getOperation());
  const auto paired = [&](Value tensor, Extents shape, size_t along) {
    const Expr odd = mod(shape[along], 2);
    shape[along] = floorDiv(shape[along] + odd, 2);
    shape[along + 1] *= 2;
    return builder.reshape(builder.padAxis(tensor, along, 0, odd), shape);
  };
  strides.back() /= 2;
  const Value pixels = paired(op.getInput(), input, axis + 1);
  const Value taps = paired(op.getFilter(), filter, axis);
  op.replaceAllUsesWith(
      ConvOp::create(builder, op.getType(), pixels, taps, strides, op.getDilations(), 1)
          .getResult());
  op.erase();
}

}  // namespace heddle::cpu
