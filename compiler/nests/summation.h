// Long sums of floats. One running total stops growing once it dwarfs the terms.
#pragma once

#include "compiler/nests/index_builder.h"

namespace heddle::graph {

/// A total takes up to `longest` terms in a row. A longer sum is cut into blocks of `size`.
struct SumBlocks {
  int64_t longest;
  int64_t size;
};

inline constexpr SumBlocks kReductionBlocks = {128, 64};
/// A matrix kernel's tile leaves no registers for a second set of totals, so blocks cost it more.
inline constexpr SumBlocks kGemmBlocks = {4096, 256};

/// `IndexBuilder::loops`, for a `body` that combines `terms` more terms into each of `totals`. A
/// long sum of floats starts again from zero for each block, and adds up the blocks in f64. The
/// order depends on the extents alone.
void reductionLoops(IndexBuilder& code, Combiner combiner, SumBlocks blocks,
                    llvm::ArrayRef<Expr> extents, int64_t terms, IndexBuilder::Values& totals,
                    llvm::function_ref<void(llvm::ArrayRef<Expr>)> body);

}  // namespace heddle::graph
