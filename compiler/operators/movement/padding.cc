// Padding, and the operators that move blocks between spatial and other axes.
#include "compiler/operators/movement/movement.h"

namespace heddle::ops {

namespace {

struct Margins {
  Extents low;
  Extents high;
};

/// An input of shape [count, 2].
Result<Margins> marginsOf(Context& c, const Tensor& input, int64_t count) {
  HEDDLE_ASSIGN(const Extents pairs, sizesOf(c, input, 2 * count));
  Margins margins;
  for (int64_t i = 0; i < count; ++i) {
    margins.low.push_back(pairs[2 * i]);
    margins.high.push_back(pairs[2 * i + 1]);
  }
  return margins;
}

/// Splits axes, permutes them, and merges them again.
Value shuffle(Builder& b, Value value, ArrayRef<Expr> split, ArrayRef<int64_t> permutation,
              ArrayRef<Expr> merged) {
  return b.reshape(b.transpose(b.reshape(value, split), permutation), merged);
}

Result<Expr> blocksIn(Context& c, const Expr& extent, const Expr& block) {
  HEDDLE_TRY(c.require(block - 1, "the block size is not positive"));
  HEDDLE_TRY(c.require(-mod(extent, block), "a size is not a multiple of the block size"));
  return floorDiv(extent, block);
}

/// The operands of the two batch operators. A missing second spatial axis has a size of 1.
struct BatchBlocks {
  static Result<BatchBlocks> of(Context& c, const Tensor& input, const Tensor& blocks,
                                const Tensor& pairs) {
    HEDDLE_TRY(input.expectRank(3, 4));
    const int64_t spatial = input.rank() - 2;
    HEDDLE_ASSIGN(Extents block, sizesOf(c, blocks, spatial, 1));
    HEDDLE_ASSIGN(Margins margins, marginsOf(c, pairs, spatial));
    block.resize(2, 1);
    for (Extents* side : {&margins.low, &margins.high}) {
      side->insert(side->begin(), 0);
      side->resize(4);
    }
    const Value image = spatial == 1 ? withUnitAxis(c.b, input, 2) : input;
    return BatchBlocks{image, block, margins};
  }

  Value image;
  Extents block;
  Margins margins;
};

}  // namespace

Result<Value> padConstant(Context& c, const Tensor& input, const Tensor& paddings, Value fill) {
  HEDDLE_ASSIGN(Margins margins, marginsOf(c, paddings, input.rank()));
  if (!paddings.contents()) {
    for (auto [extent, low, high] : llvm::zip(input.shape(), margins.low, margins.high)) {
      high = asSymbol(c, low + extent + high) - extent - low;
    }
  }
  return padWith(c.b, input, fill, margins.low, margins.high);
}

Result<Value> padMirrored(Context& c, const Tensor& input, const Tensor& paddings,
                          bool repeatsEdge) {
  HEDDLE_ASSIGN(const Margins margins, marginsOf(c, paddings, input.rank()));
  const int64_t skip = repeatsEdge ? 0 : 1;
  Builder& b = c.b;
  Value value = input;
  for (auto [axis, low, high] : llvm::enumerate(margins.low, margins.high)) {
    const Expr extent = shapeOf(value)[axis];
    HEDDLE_TRY(c.require(extent - skip - max(low, high), "the padding is wider than the input"));
    const Value before = b.reverse(b.sliceAxis(value, axis, skip, low), axis);
    const Value after = b.reverse(b.sliceAxis(value, axis, extent - skip - high, high), axis);
    value = b.concat({before, value, after}, axis);
    if (paddings.contents()) continue;
    Extents shape = shapeOf(value);
    shape[axis] = asSymbol(c, shape[axis]);
    value = b.reshape(value, shape);
  }
  return value;
}

Result<Value> spread(Context& c, Value input, Value fill, ArrayRef<int64_t> factors,
                     ArrayRef<int64_t> low, ArrayRef<int64_t> high) {
  Builder& b = c.b;
  Extents before, after, starts;
  const Value dilated = dilate(b, input, fill, toExtents(factors));
  Extents shape = shapeOf(dilated);
  for (auto [extent, first, last] : llvm::zip_equal(shape, low, high)) {
    before.push_back(std::max<int64_t>(first, 0));
    after.push_back(std::max<int64_t>(last, 0));
    starts.push_back(std::max<int64_t>(-first, 0));
    extent += first + last;
    HEDDLE_TRY(c.require(extent, "the padding crops more than there is"));
  }
  return b.slice(padWith(b, dilated, fill, before, after), starts, shape);
}

Result<Value> spaceToDepth(Context& c, const Tensor& input, const Expr& block) {
  HEDDLE_TRY(input.expectRank(4));
  const Extents x = input.shape();
  HEDDLE_ASSIGN(const Expr height, blocksIn(c, x[1], block));
  HEDDLE_ASSIGN(const Expr width, blocksIn(c, x[2], block));
  return shuffle(c.b, input, {x[0], height, block, width, block, x[3]}, {0, 1, 3, 2, 4, 5},
                 {x[0], height, width, block * block * x[3]});
}

Result<Value> depthToSpace(Context& c, const Tensor& input, const Expr& block) {
  HEDDLE_TRY(input.expectRank(4));
  const Extents x = input.shape();
  HEDDLE_ASSIGN(const Expr rowDepth, blocksIn(c, x[3], block));
  HEDDLE_ASSIGN(const Expr depth, blocksIn(c, rowDepth, block));
  return shuffle(c.b, input, {x[0], x[1], x[2], block, block, depth}, {0, 1, 3, 2, 4, 5},
                 {x[0], x[1] * block, x[2] * block, depth});
}

Result<Value> spaceToBatch(Context& c, const Tensor& input, const Tensor& blocks,
                           const Tensor& paddings, Value fill) {
  HEDDLE_ASSIGN(const BatchBlocks operands, BatchBlocks::of(c, input, blocks, paddings));
  const auto& [image, block, margins] = operands;
  const Value padded = padWith(c.b, image, fill, margins.low, margins.high);
  const Extents x = shapeOf(padded);
  HEDDLE_ASSIGN(const Expr height, blocksIn(c, x[1], block[0]));
  HEDDLE_ASSIGN(const Expr width, blocksIn(c, x[2], block[1]));
  const Value result = shuffle(c.b, padded, {x[0], height, block[0], width, block[1], x[3]},
                               {2, 4, 0, 1, 3, 5}, {product(block) * x[0], height, width, x[3]});
  return input.rank() == 3 ? withoutAxis(c.b, result, 2) : result;
}

Result<Value> batchToSpace(Context& c, const Tensor& input, const Tensor& blocks,
                           const Tensor& crops) {
  HEDDLE_ASSIGN(const BatchBlocks operands, BatchBlocks::of(c, input, blocks, crops));
  const auto& [image, block, margins] = operands;
  const Extents x = shapeOf(image);
  HEDDLE_ASSIGN(const Expr batch, blocksIn(c, x[0], product(block)));
  Extents shape = {batch, x[1] * block[0], x[2] * block[1], x[3]};
  const Value whole =
      shuffle(c.b, image, {block[0], block[1], batch, x[1], x[2], x[3]}, {2, 3, 0, 4, 1, 5}, shape);
  for (auto [extent, low, high] : llvm::zip_equal(shape, margins.low, margins.high)) {
    extent -= low + high;
    HEDDLE_TRY(c.require(extent, "the crops are larger than the image"));
  }
  const Value result = c.b.slice(whole, margins.low, shape);
  return input.rank() == 3 ? withoutAxis(c.b, result, 2) : result;
}

}  // namespace heddle::ops
