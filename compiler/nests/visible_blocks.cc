// The table is ordinary primitives on the mask alone, so all layers share one, and that of a
// constant mask is folded.

#include "compiler/nests/visible_blocks.h"

#include "compiler/dialects/graph/builder.h"
#include "compiler/nests/products.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"

namespace heddle::graph {

using namespace mlir;

namespace {

// A key is hidden if the mask puts it this far below its query's best key. A score that could make
// up for that would be the product of elements of 1e14.
constexpr double kHiddenGap = 1e30;

/// Whether a logit stays within a fixed multiple of the score from what a score of 0 gives.
bool followsScore(Block& body) {
  DenseSet<Value> scored = {body.getArgument(0)};
  for (Operation& op : body.without_terminator()) {
    const auto isScored = [&](Value operand) { return scored.contains(operand); };
    if (llvm::none_of(op.getOperands(), isScored)) continue;
    const bool follows = isa<arith::MulFOp, arith::DivFOp>(op)
                             ? matchPattern(op.getOperand(1), m_Constant())
                             : isa<arith::AddFOp, arith::SubFOp, arith::ExtFOp, arith::TruncFOp,
                                   arith::SelectOp, math::TanhOp>(op);
    if (!follows) return false;
    scored.insert(op.getResult(0));
  }
  return true;
}

/// For each query, the largest logit that scores of 0 give in each of `count` blocks of `size`
/// keys.
Value blockPeaks(Builder& b, AttentionOp op, ValueRange extras, const Expr& start,
                 const Expr& count, const Expr& size) {
  const int64_t last = rankOf(extras.front()) - 1;
  Extents shape = shapeOf(extras.front());
  shape.back() = count;
  Extents blocked = shape;
  blocked.push_back(size);
  const auto blocks = llvm::map_to_vector(extras, [&](Value extra) {
    return b.reshape(b.sliceAxis(extra, last, start, count * size), blocked);
  });
  const Value biases = b.map(blocks, [&](ArrayRef<Scalar> elements) {
    ImplicitLocOpBuilder& inner = elements.front().builder();
    Block& body = op.getBody().front();
    IRMapping mapping;
    const BlockArgument score = body.getArgument(0);
    mapping.map(score, elements.front().constant(b.getZeroAttr(score.getType())).value());
    for (auto [argument, element] : llvm::zip_equal(body.getArguments().drop_front(), elements))
      mapping.map(argument, element.value());
    for (Operation& scalar : body.without_terminator()) inner.clone(scalar, mapping);
    return Scalar(inner, mapping.lookup(body.getTerminator()->getOperand(0))).to(b.getF32Type());
  });
  return b.reshape(b.reduce(biases, Combiner::Max, last + 1), shape);
}

}  // namespace

void markVisibleBlocks(AttentionOp op, int64_t queries, int64_t keys) {
  if (op.getExtras().empty() || !followsScore(op.getBody().front())) return;
  Extents shape = shapeOf(op.getExtras().front());
  const int64_t last = std::ssize(shape) - 1;
  const Expr length = shape.back();
  if (provablyAtMost(length, keys) || product(shape) == 0) return;

  Builder b(op.getLoc(), op.getOperation());
  SmallVector<Value> extras = op.getExtras();
  for (int64_t axis = 0; axis < last; ++axis) {
    if (provablyAtMost(shape[axis], 1)) continue;
    if (llvm::any_of(extras, [&](Value extra) { return variesAlong(extra, axis); })) continue;
    // Only a literal 1 broadcasts. An axis that turns out empty is not read along.
    for (Value& extra : extras) extra = b.sliceAxis(extra, axis, 0, 1);
  }
  const Expr whole = floorDiv(length, keys);
  Value peaks = blockPeaks(b, op, extras, 0, whole, keys);
  if (const Expr rest = mod(length, keys); rest != 0)
    peaks = b.concat({peaks, blockPeaks(b, op, extras, whole * keys, 1, rest)}, last);

  const double gap = kHiddenGap / std::min(op.getBeta().convertToDouble(), 1.0);
  Value visible = b.map(peaks, b.reduce(peaks, Combiner::Max, last),
                        [&](Scalar peak, Scalar best) { return ~(peak < best - gap); });
  Extents tiled = shapeOf(visible);
  if (const Expr rows = tiled[last - 1]; rows != 1) {
    tiled[last - 1] = ceilDiv(rows, queries);
    Extents split = tiled;
    split.insert(split.begin() + last, queries);
    visible = b.reshape(b.padAxis(visible, last - 1, 0, mod(-rows, queries)), split);
    visible = b.reshape(b.reduce(visible, Combiner::Max, last), tiled);
  }
  shape[last - 1] = ceilDiv(shape[last - 1], queries);
  shape.back() = tiled.back();
  op.getVisibleMutable().assign(b.broadcast(visible, shape));
  op.setBlock(ArrayRef<int64_t>{queries, keys});
}

}  // namespace heddle::graph
