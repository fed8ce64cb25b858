// Padding, and the operators that move blocks between spatial and other axes.

#include "compiler/tflite/movement.h"
#include "compiler/tflite/operator_table.h"

namespace heddle::import {

using llvm::ArrayRef;

namespace {

struct Margins {
  Extents low;
  Extents high;
};

/// An input of shape [count, 2].
Result<Margins> marginsOf(Node& node, size_t input, int64_t count) {
  HEDDLE_ASSIGN(const Extents pairs, sizesOf(node, input, 2 * count));
  Margins margins;
  for (int64_t i = 0; i < count; ++i) {
    margins.low.push_back(pairs[2 * i]);
    margins.high.push_back(pairs[2 * i + 1]);
  }
  return margins;
}

/// What stands for 0 in the output.
Value paddingZero(Node& node) {
  const mlir::Type element = elementOf(node.input(0));
  const auto& zeroPoints = node.output().quantization.zeroPoints;
  if (zeroPoints.empty() || !kQuantized.contains(node.input(0).type())) {
    return zeros(node.b, {}, element);
  }
  return node.b.reshape(node.b.sizes({zeroPoints[0]}, element), {});
}

Status importPad(Node& node) {
  HEDDLE_ASSIGN(Margins margins, marginsOf(node, 1, node.input(0).rank()));
  if (!node.contents(1)) {
    for (auto [extent, low, high] : llvm::zip(node.input(0).shape(), margins.low, margins.high)) {
      high = asSymbol(node, low + extent + high) - extent - low;
    }
  }
  HEDDLE_ASSIGN(const Value fill, node.hasInput(2) ? scalarOf(node, 2, 0) : paddingZero(node));
  return node.setOutput(padWith(node.b, node.input(0), fill, margins.low, margins.high));
}

Status importMirrorPad(Node& node) {
  HEDDLE_ASSIGN(const Margins margins, marginsOf(node, 1, node.input(0).rank()));
  // Reflection does not repeat the element at the edge.
  const int64_t skip =
      node.options<schema::MirrorPadOptions>().mode() == schema::MirrorPadMode::REFLECT;
  Builder& b = node.b;
  Value value = node.input(0);
  for (auto [axis, low, high] : llvm::enumerate(margins.low, margins.high)) {
    const Expr extent = shapeOf(value)[axis];
    HEDDLE_TRY(node.require(extent - skip - max(low, high), "the padding is wider than the input"));
    const Value before = b.reverse(b.sliceAxis(value, axis, skip, low), axis);
    const Value after = b.reverse(b.sliceAxis(value, axis, extent - skip - high, high), axis);
    value = b.concat({before, value, after}, axis);
    if (node.contents(1)) continue;
    Extents shape = shapeOf(value);
    shape[axis] = asSymbol(node, shape[axis]);
    value = b.reshape(value, shape);
  }
  return node.setOutput(value);
}

Status importDilate(Node& node) {
  HEDDLE_ASSIGN(const Extents factors, sizesOf(node, 1, node.input(0).rank(), 1));
  HEDDLE_ASSIGN(const Value fill, scalarOf(node, 2, 0));
  return node.setOutput(dilate(node.b, node.input(0), fill, factors));
}

/// Splits axes, permutes them, and merges them again.
Value shuffle(Builder& b, Value value, ArrayRef<Expr> split, ArrayRef<int64_t> permutation,
              ArrayRef<Expr> merged) {
  return b.reshape(b.transpose(b.reshape(value, split), permutation), merged);
}

Result<Expr> blocksIn(Node& node, const Expr& extent, const Expr& block) {
  HEDDLE_TRY(node.require(block - 1, "the block size is not positive"));
  HEDDLE_TRY(node.require(-mod(extent, block), "a size is not a multiple of the block size"));
  return floorDiv(extent, block);
}

Status importSpaceToDepth(Node& node) {
  HEDDLE_TRY(node.expectRank(0, 4));
  const Extents x = node.input(0).shape();
  const Expr block = node.options<schema::SpaceToDepthOptions>().block_size();
  HEDDLE_ASSIGN(const Expr height, blocksIn(node, x[1], block));
  HEDDLE_ASSIGN(const Expr width, blocksIn(node, x[2], block));
  return node.setOutput(shuffle(node.b, node.input(0), {x[0], height, block, width, block, x[3]},
                                {0, 1, 3, 2, 4, 5}, {x[0], height, width, block * block * x[3]}));
}

Status importDepthToSpace(Node& node) {
  HEDDLE_TRY(node.expectRank(0, 4));
  const Extents x = node.input(0).shape();
  const Expr block = node.options<schema::DepthToSpaceOptions>().block_size();
  HEDDLE_ASSIGN(const Expr rowDepth, blocksIn(node, x[3], block));
  HEDDLE_ASSIGN(const Expr depth, blocksIn(node, rowDepth, block));
  return node.setOutput(shuffle(node.b, node.input(0), {x[0], x[1], x[2], block, block, depth},
                                {0, 1, 3, 2, 4, 5}, {x[0], x[1] * block, x[2] * block, depth}));
}

/// The operands of the two batch operators. A missing second spatial axis has a size of 1.
struct BatchBlocks {
  static Result<BatchBlocks> of(Node& node) {
    HEDDLE_TRY(node.expectRank(0, 3, 4));
    const int64_t spatial = node.input(0).rank() - 2;
    HEDDLE_ASSIGN(Extents block, sizesOf(node, 1, spatial, 1));
    HEDDLE_ASSIGN(Margins margins, marginsOf(node, 2, spatial));
    block.resize(2, 1);
    for (Extents* side : {&margins.low, &margins.high}) {
      side->insert(side->begin(), 0);
      side->resize(4);
    }
    const Value image = spatial == 1 ? withUnitAxis(node.b, node.input(0), 2) : node.input(0);
    return BatchBlocks{image, block, margins};
  }

  static Status finish(Node& node, Value image) {
    return node.setOutput(node.input(0).rank() == 3 ? withoutAxis(node.b, image, 2) : image);
  }

  Value image;
  Extents block;
  Margins margins;
};

Status importSpaceToBatch(Node& node) {
  HEDDLE_ASSIGN(const BatchBlocks operands, BatchBlocks::of(node));
  const auto& [image, block, margins] = operands;
  const Value padded = padWith(node.b, image, paddingZero(node), margins.low, margins.high);
  const Extents x = shapeOf(padded);
  HEDDLE_ASSIGN(const Expr height, blocksIn(node, x[1], block[0]));
  HEDDLE_ASSIGN(const Expr width, blocksIn(node, x[2], block[1]));
  return BatchBlocks::finish(
      node, shuffle(node.b, padded, {x[0], height, block[0], width, block[1], x[3]},
                    {2, 4, 0, 1, 3, 5}, {product(block) * x[0], height, width, x[3]}));
}

Status importBatchToSpace(Node& node) {
  HEDDLE_ASSIGN(const BatchBlocks operands, BatchBlocks::of(node));
  const auto& [image, block, crops] = operands;
  const Extents x = shapeOf(image);
  HEDDLE_ASSIGN(const Expr batch, blocksIn(node, x[0], product(block)));
  Extents shape = {batch, x[1] * block[0], x[2] * block[1], x[3]};
  const Value whole = shuffle(node.b, image, {block[0], block[1], batch, x[1], x[2], x[3]},
                              {2, 3, 0, 4, 1, 5}, shape);
  for (auto [extent, low, high] : llvm::zip_equal(shape, crops.low, crops.high)) {
    extent -= low + high;
    HEDDLE_TRY(node.require(extent, "the crops are larger than the image"));
  }
  return BatchBlocks::finish(node, node.b.slice(whole, crops.low, shape));
}

constexpr OperatorRow kPaddingRows[] = {
    {"BATCH_TO_SPACE_ND", importBatchToSpace, 3, kPlain},
    {"DEPTH_TO_SPACE", importDepthToSpace, 1, kPlain},
    {"DILATE", importDilate, 3, kPlain},
    {"MIRROR_PAD", importMirrorPad, 2, kMovable},
    {"PAD", importPad, {2, 3}, kPlain},
    {"PADV2", importPad, {2, 3}, kPlain},
    {"SPACE_TO_BATCH_ND", importSpaceToBatch, 3, kPlain},
    {"SPACE_TO_DEPTH", importSpaceToDepth, 1, kPlain},
};

}  // namespace

OperatorRows paddingOperators() { return kPaddingRows; }

}  // namespace heddle::import
