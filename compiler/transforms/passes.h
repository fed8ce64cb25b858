// The passes that are the same for every target. Each runs on a function.
#pragma once

#include <memory>

#include "mlir/Pass/Pass.h"

namespace heddle::graph {

/// graph-decompose: replaces composites by their bodies, and transforms by small contractions.
std::unique_ptr<mlir::Pass> createDecomposePass();

/// graph-cut-constant-chains: stores the shared constants that many operations lead to, which
/// bounds the work of analysing or computing any one.
std::unique_ptr<mlir::Pass> createCutConstantChainsPass();

/// graph-simplify: cancels views, inlines scalar constants, and drops dead or repeated work.
std::unique_ptr<mlir::Pass> createSimplifyPass();

/// The attention that a back end runs better whole than in pieces.
struct AttentionLimits {
  int64_t minQueries = 1;
  int64_t minKeys = 1;
  int64_t maxWidth = INT64_MAX;
};

/// graph-find-attention: turns a product, a softmax and a second product into `graph.attention`.
std::unique_ptr<mlir::Pass> createFindAttentionPass(const AttentionLimits& limits = {});

/// graph-choose-layouts: reorders the axes of what lies between transposes, so that those cancel.
std::unique_ptr<mlir::Pass> createChooseLayoutsPass();

/// graph-keep-narrow: pins the large constants that look-ups and maps would otherwise get decoded.
std::unique_ptr<mlir::Pass> createKeepNarrowPass();

/// graph-share-padding: lets every reader of a padded tensor use the padded copy, so that the
/// producer writes just that one.
std::unique_ptr<mlir::Pass> createSharePaddingPass();

/// graph-split-concats: joins many tensors in groups, so that no kernel has too many inputs.
std::unique_ptr<mlir::Pass> createSplitConcatsPass();

/// graph-fuse: wraps every primitive that runs into a `graph.fusion`. With `merge` off, each gets
/// its own.
std::unique_ptr<mlir::Pass> createFusePass(bool merge = true);

}  // namespace heddle::graph
