#include "compiler/tflite/ranks.h"

#include <bit>

#include "compiler/operators/base/shapes.h"

namespace heddle::import {

using namespace mlir;

namespace {

/// Where paths meet. A path that brings a new rank fails, and all are then built again.
class Join {
 public:
  explicit Join(Builder& b) : b_(b) {}

  template <typename Build>
  Result<RankedValues> settle(const Build& build) {
    while (true) {
      isUsed_ = hasGrown_ = false;
      const Result<Values> joined = build();
      if (joined.ok()) return unpack(*joined);
      if (!hasGrown_) return joined.status();
    }
  }

  /// Each value, followed by its rank if that varies.
  Result<Values> pack(const Result<RankedValues>& values) {
    HEDDLE_TRY(values.status());
    if (ranks_.empty()) ranks_.resize(values->size());
    if (ranks_.size() != values->size()) {
      return invalidArgument("one path gives {} values, and another {}", ranks_.size(),
                             values->size());
    }
    Values packed;
    for (auto [ranks, given] : llvm::zip_equal(ranks_, *values)) {
      const RankSet own = given.rank ? given.ranks : RankSet{1} << rankOf(given.value);
      hasGrown_ |= isUsed_ && (own & ~ranks) != 0;
      ranks |= own;
      Extents shape = shapeOf(given.value);
      shape.insert(shape.begin(), std::bit_width(ranks) - 1 - shape.size(), 1);
      packed.push_back(b_.reshape(given.value, shape));
      if (std::has_single_bit(ranks)) continue;
      packed.push_back(given.rank ? given.rank : sizeValue(b_, rankOf(given.value)));
    }
    isUsed_ = true;
    if (hasGrown_) return unsupported("a value changes its rank");
    return packed;
  }

  RankedValues unpack(ValueRange packed) const {
    RankedValues values;
    auto next = packed.begin();
    for (const RankSet ranks : ranks_) {
      const Value value = *next++;
      values.push_back(std::has_single_bit(ranks) ? Ranked(value) : Ranked(value, *next++, ranks));
    }
    return values;
  }

 private:
  Builder& b_;
  SmallVector<RankSet> ranks_;
  bool isUsed_ = false;
  bool hasGrown_ = false;
};

/// The value where its rank is known to be one of `ranks`.
Ranked narrowed(Builder& b, const Ranked& padded, RankSet ranks) {
  Value value = padded.value;
  while (rankOf(value) >= static_cast<int64_t>(std::bit_width(ranks))) {
    value = withoutAxis(b, b.sliceAxis(value, 0, 0, 1), 0);
  }
  return std::has_single_bit(ranks) ? Ranked(value) : Ranked(value, padded.rank, ranks);
}

}  // namespace

Result<Values> unranked(ArrayRef<Ranked> values) {
  if (llvm::any_of(values, [](const Ranked& each) { return !!each.rank; })) {
    return unsupported("a value's rank depends on data");
  }
  return llvm::to_vector_of<Value>(llvm::map_range(values, std::mem_fn(&Ranked::value)));
}

Result<RankedValues> rankedBranch(Context& c, Value flag, RankedBody ifTrue, RankedBody ifFalse) {
  Join join(c.b);
  return join.settle([&] {
    return branch(
        c, flag, [&](ValueRange) { return join.pack(ifTrue({})); },
        [&](ValueRange) { return join.pack(ifFalse({})); });
  });
}

Result<RankedValues> rankedLoop(Context& c, ArrayRef<Ranked> initial, RankedBody condition,
                                RankedBody body) {
  Join join(c.b);
  const auto test = [&](ValueRange carried) -> Result<Values> {
    HEDDLE_ASSIGN(const RankedValues flags, condition(join.unpack(carried)));
    return llvm::to_vector_of<Value>(llvm::map_range(flags, std::mem_fn(&Ranked::value)));
  };
  return join.settle([&]() -> Result<Values> {
    HEDDLE_ASSIGN(const Values first, join.pack(RankedValues(initial)));
    return loop(c, first, test,
                [&](ValueRange carried) { return join.pack(body(join.unpack(carried))); });
  });
}

Result<RankedValues> forEachRank(Context& c, RankedValues operands, RankedBody body) {
  const auto* found = llvm::find_if(operands, [](const Ranked& each) { return !!each.rank; });
  if (found == operands.end()) return body(operands);
  const Ranked varied = *found;
  const int lowest = std::countr_zero(varied.ranks);
  const std::array sides = {RankSet{1} << lowest, varied.ranks & (varied.ranks - 1)};
  std::array<Status, 2> refusals;
  const auto build = [&](int side) {
    RankedValues given = operands;
    for (Ranked& operand : given) {
      if (operand.rank == varied.rank && operand.value == varied.value) {
        operand = narrowed(c.b, varied, sides[side]);
      }
    }
    Result<RankedValues> results = forEachRank(c, given, body);
    refusals[side] = results.status();
    return results;
  };
  const auto isOn = [&](int side) {
    return c.b.map(varied.rank,
                   [&](Scalar rank) { return side ? rank != lowest : rank == lowest; });
  };
  Result<RankedValues> both = rankedBranch(
      c, isOn(0), [&](ArrayRef<Ranked>) { return build(0); },
      [&](ArrayRef<Ranked>) { return build(1); });
  if (refusals[0].ok() && refusals[1].ok()) return both;
  const int other = refusals[0].ok() ? 0 : 1;
  HEDDLE_TRY(c.check(isOn(other), refusals[1 - other].message()));
  return build(other);
}

}  // namespace heddle::import
