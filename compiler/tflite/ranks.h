// Values whose rank depends on the path that a run takes. Primitives have fixed ranks, so such a
// value travels at its largest, and an operator that reads it is built once for each.
#pragma once

#include "compiler/operators/base/control_flow.h"

namespace heddle::import {

using namespace ops;

/// A bit for each rank.
using RankSet = uint32_t;

struct Ranked {
  Ranked() = default;
  Ranked(Value value) : value(value) {}
  Ranked(Value padded, Value rank, RankSet ranks) : value(padded), rank(rank), ranks(ranks) {}

  Value value;  ///< With dimensions of 1 in front, if `rank` is set.
  Value rank;   ///< An `i32` of rank 0, or null if the value's own rank is the only one.
  RankSet ranks = 0;
};
using RankedValues = llvm::SmallVector<Ranked>;

inline RankedValues ranked(mlir::ValueRange values) { return {values.begin(), values.end()}; }
/// Fails if a rank varies.
Result<Values> unranked(ArrayRef<Ranked> values);

using RankedBody = function_ref<Result<RankedValues>(ArrayRef<Ranked> arguments)>;

// As in operators/base/control_flow.h.
Result<RankedValues> rankedBranch(Context& c, Value flag, RankedBody ifTrue, RankedBody ifFalse);
Result<RankedValues> rankedLoop(Context& c, ArrayRef<Ranked> initial, RankedBody condition,
                                RankedBody body);

/// Builds `body` for each rank that the operands may have, on operands that have that one alone.
/// A rank for which it fails is an error at run time.
Result<RankedValues> forEachRank(Context& c, RankedValues operands, RankedBody body);

}  // namespace heddle::import
