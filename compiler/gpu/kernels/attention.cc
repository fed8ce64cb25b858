#include "compiler/gpu/kernels/attention.h"

#include "compiler/dialects/cuda/dialect.h"
#include "compiler/gpu/kernels/gemm_tile.h"
#include "compiler/gpu/kernels/operand_types.h"
#include "compiler/gpu/kernels/tile_builder.h"
#include "compiler/nests/grouped_heads.h"
#include "compiler/nests/products.h"
#include "compiler/nests/visible_blocks.h"
#include "mlir/IR/Matchers.h"

namespace heddle::gpu {

using namespace mlir;
using namespace graph;

namespace {

// The smallest side of a product on tensor cores.
constexpr int64_t kFewQueries = 16;
// The planes of more keys would not fit the registers of the warps that load them.
constexpr int64_t kKeysInPlanes = 32;
// Fewer keys do not repay the kernels that find the hidden blocks.
constexpr int64_t kKeysWorthSkipping = 256;
// Nor do fewer blocks of them repay writing and merging a part.
constexpr int64_t kBlocksInPart = 4;
constexpr int64_t kMostParts = 32;
// A cache of symbolic length is taken to be long.
constexpr int64_t kLikelyCache = 4096;

Expr rowsOf(Value matrices) { return shapeOf(matrices).end()[-2]; }
Expr countOf(Value matrices) { return product(ArrayRef<Expr>(shapeOf(matrices)).drop_back(2)); }

/// Exporters scale queries and keys. Where those are slices of one product's result, that would
/// take a kernel each, so the scores are scaled instead.
void scaleScores(AttentionOp op) {
  constexpr double kSmallestScale = 1.0 / 64;
  for (OpOperand& operand : op->getOpOperands().take_front(2)) {
    auto map = beneathViews(operand.get()).getDefiningOp<MapOp>();
    if (!map || map.getNumOperands() != 1 || !elementOf(map).isF32()) continue;
    auto scaling =
        map.getBody().front().getTerminator()->getOperand(0).getDefiningOp<arith::MulFOp>();
    APFloat scale(0.0);
    if (!scaling || !isa<BlockArgument>(scaling.getLhs()) ||
        !matchPattern(scaling.getRhs(), m_ConstantFloat(&scale)) ||
        !(scale.convertToDouble() >= kSmallestScale && scale.convertToDouble() <= 1))
      continue;
    Value source = map.getOperand(0);
    while (isa_and_nonnull<ReshapeOp, TransposeOp>(source.getDefiningOp()))
      source = source.getDefiningOp()->getOperand(0);
    if (!source.getDefiningOp<SliceOp>()) continue;

    graph::Builder builder(op.getLoc(), op.getOperation());
    operand.set(replayViews(builder, operand.get(), map.getOperand(0)));
    builder.setInsertionPointToStart(&op.getBody().front());
    Value score = op.getBody().getArgument(0);
    const Value factor = Scalar(builder, score).like(scale.convertToDouble());
    auto scaled = arith::MulFOp::create(builder, score, factor);
    score.replaceAllUsesExcept(scaled, scaled);
  }
}

int64_t chooseParts(AttentionOp op, const GpuTarget& target, const AttentionTile& tile) {
  if (!tile.isThin) return 1;
  const int64_t keys = rowsOf(op.getKeys()).asConstant().value_or(kLikelyCache);
  return std::min({2 * target.multiprocessors() / likelySize(countOf(op.getQueries())),
                   keys / (kBlocksInPart * tile.keys), kMostParts});
}

void splitKeys(AttentionOp op, int64_t parts) {
  graph::Builder builder(op.getLoc(), op.getOperation());
  Extents shape = shapeOf(op.getType());
  shape.back() += 2;
  shape.insert(shape.end() - 1, parts);
  auto split = AttentionPartsOp::create(
      builder, tensorType(shape, builder.getF32Type()), op.getQueries(), op.getKeys(),
      op.getValues(), op.getExtras(), op.getVisible(), op.getBetaAttr(), op.getBlockAttr());
  split.getBody().takeBody(op.getBody());
  op.replaceAllUsesWith(
      MergePartsOp::create(builder, op.getType(), split, op.getBetaAttr()).getResult());
  op.erase();
}

}  // namespace

AttentionTile::AttentionTile(const GpuTarget& target, Operation* op) {
  const Value asking = op->getOperand(0);
  const Type element = elementOf(asking);
  const Expr count = rowsOf(asking);
  isThin = provablyAtMost(count, kFewQueries);
  depth = paddedDepth(shapeOf(asking).back().constant(), element);
  width = std::max<int64_t>(coveringSize(shapeOf(op->getOperand(2)).back(), 256), 16);

  // Scores, weights and sums must fit the registers together.
  const bool isNarrow = bytesOf(element) == 2;
  const bool isWide = std::max(depth, width) > 128;
  const bool hasExtras = op->getRegion(0).getNumArguments() > 1;
  const bool fills =
      target.hasTensorMemory() ||
      likelySize(countOf(asking) * ceilDiv(count, 128)) >= target.multiprocessors() / 2;
  const int64_t widestPlanes = target.hasTensorMemory() ? 64 : 128;
  hasPlanes =
      element.isF32() && target.precision == Precision::kF32 && target.hasTma() &&
      target.tuning.specialize && !isThin && std::max(depth, width) <= widestPlanes &&
      !provablyAtMost(rowsOf(op->getOperand(1)), target.tuning.tileK.value_or(kKeysInPlanes));
  if (hasPlanes) {
    depth = std::max<int64_t>(depth, 16);
    queries = target.hasTensorMemory() || (fills && std::max(depth, width) <= 64) ? 128 : 64;
    keys = kKeysInPlanes;
  } else if (isThin) {
    constexpr int64_t kKeyBytesInStep = 16 << 10;
    queries = kFewQueries;
    keys =
        std::clamp<int64_t>(kKeyBytesInStep / (std::max(depth, width) * bytesOf(element)), 16, 64);
  } else if (isNarrow) {
    queries = fills && likelySize(count) > 64 && (target.hasTma() || !isWide) ? 128 : 64;
    keys = target.hasTma() && !hasExtras ? 128 : 64;
    if (isWide) keys /= 2;
  } else {
    queries = isWide ? 32 : 64;
    keys = isWide ? 16 : 32;
  }
  keys = std::max<int64_t>(coveringSize(rowsOf(op->getOperand(1)), keys), 16);
  queries = target.tuning.tileM.value_or(queries);
  keys = target.tuning.tileK.value_or(keys);
  warps = target.tuning.warps.value_or(
      queries > 64 || (!isNarrow && !isThin && !hasPlanes && width > 64) ? 8 : 4);
}

void prepareAttention(AttentionOp op, const GpuTarget& target) {
  scaleScores(op);
  if (!op.getVisible()) op = groupHeads(op);
  // Converting a long cache would take longer than a few queries take to read it.
  if (!AttentionTile(target, op).isThin) {
    graph::Builder builder(op.getLoc(), op.getOperation());
    const Type element = elementOf(op.getQueries());
    for (OpOperand& operand : op->getOpOperands().take_front(3))
      operand.set(narrowFloats(builder, builder.convert(operand.get(), element), target.precision));
  }
  const AttentionTile tile(target, op);
  if (!provablyAtMost(rowsOf(op.getKeys()), kKeysWorthSkipping))
    markVisibleBlocks(op, tile.queries, tile.keys);
  if (const int64_t parts = chooseParts(op, target, tile); parts > 1) splitKeys(op, parts);
}

}  // namespace heddle::gpu
