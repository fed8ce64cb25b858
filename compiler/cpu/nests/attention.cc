#include "compiler/cpu/nests/attention.h"

#include "compiler/cpu/vector/gemm_tile.h"
#include "compiler/nests/grouped_heads.h"
#include "compiler/nests/products.h"
#include "compiler/nests/row_invariance.h"
#include "compiler/nests/visible_blocks.h"

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

AttentionTiling::AttentionTiling(const Target& target, AttentionOp op) {
  constexpr int64_t kMostKeys = 256;
  const Extents shape = shapeOf(op.getType());
  const int64_t count = likelySize(shape.end()[-2]);
  // Enough to repay copying a block of keys, and more where that leaves many cores a unit each.
  const int64_t mostQueries =
      likelySize(product(ArrayRef(shape).drop_back())) >= 64 * 128 ? 132 : 96;
  const GemmTiling tiling(target, Float32Type::get(op.getContext()));
  const int64_t most =
      std::min<int64_t>(keys / tiling.lanes(),
                        std::bit_ceil(llvm::divideCeil(shape.back().constant(), tiling.lanes())));
  vectors = std::min(target.vectorRegisters() / 8, most);
  while (2 * vectors <= std::min<int64_t>(most, 8) && tiling.maxRows(2 * vectors) >= count)
    vectors *= 2;
  const auto evenly = [](int64_t total, int64_t limit) -> int64_t {
    return llvm::divideCeil(total, llvm::divideCeil(total, limit));
  };
  rows = evenly(count, tiling.maxRows(vectors));
  queries = rows * (shape.end()[-2].isConstant()
                        ? evenly(llvm::divideCeil(count, rows), mostQueries / rows)
                        : mostQueries / rows);

  // Longer blocks update each query's sums less often, but a mask hides fewer of them whole.
  const bool isMaskedByQuery = llvm::any_of(
      op.getExtras(), [&](Value extra) { return variesAlong(extra, std::ssize(shape) - 2); });
  const int64_t keyBytes = (shapeOf(op.getKeys()).back() + shape.back()).constant() * sizeof(float);
  while (!isMaskedByQuery && !isRowInvariant(op) && rows < count && keys < kMostKeys &&
         2 * keys * keyBytes <= target.l2Bytes / 4 &&
         !provablyAtMost(shapeOf(op.getKeys()).end()[-2], keys))
    keys *= 2;
  if (op.getBlock()) keys = op.getBlock()->back();
}

void prepareAttention(AttentionOp op, const Target& target) {
  const AttentionOp grouped = groupHeads(op);
  const AttentionTiling tiling(target, grouped);
  markVisibleBlocks(grouped, tiling.rows, tiling.keys);
}

}  // namespace heddle::cpu
