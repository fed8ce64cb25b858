#include "core/symbolic/expr.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "compiler/symbolic/shape.h"

namespace heddle {
namespace {

/// An expression beside the value that plain arithmetic gives it.
struct Sample {
  Expr expr;
  int64_t value;
};

class RandomExpressions {
 public:
  explicit RandomExpressions(int seed) : random_(seed) {
    for (int id = 0; id < 4; ++id) {
      const int64_t low = between(-2, 0) * between(0, 1);
      const Interval range{low, low + between(1, 20)};
      leaves_.push_back({Expr::variable(id, range), between(range.low, range.high)});
    }
    leaves_.push_back({Expr::symbol(4), between(1, 9)});
  }

  Sample next(int depth) {
    if (depth == 0) return leaves_[between(0, 4)];
    const Sample a = next(depth - 1);
    const Sample b = next(between(0, depth - 1));
    const int64_t constant = between(1, 4) * between(1, 4);
    const Sample divisor = between(0, 4) == 0 ? leaves_.back() : Sample{constant, constant};
    const auto quotient = static_cast<int64_t>(std::floor(1.0 * a.value / divisor.value));
    const std::array<Sample, 8> choices = {{
        {a.expr * constant + b.expr, a.value * constant + b.value},
        {a.expr - b.expr - constant, a.value - b.value - constant},
        {a.expr * divisor.expr, a.value * divisor.value},
        {floorDiv(a.expr, divisor.expr), quotient},
        {floorDiv(a.expr, divisor.expr) + b.expr, quotient + b.value},
        {mod(a.expr, divisor.expr), a.value - quotient * divisor.value},
        {min(a.expr, b.expr), std::min(a.value, b.value)},
        {max(a.expr, constant), std::max(a.value, constant)},
    }};
    return choices[between(0, 7)];
  }

  Expr evaluate(const Expr& expr) const {
    return expr.substitute([&](const Atom& leaf) { return Expr(leaves_[leaf.id].value); });
  }

 private:
  int64_t between(int64_t low, int64_t high) {
    return std::uniform_int_distribution(low, high)(random_);
  }

  std::mt19937 random_;
  std::vector<Sample> leaves_;
};

TEST(Expr, SimplifyingKeepsValuesAndRangesHoldThem) {
  for (int seed = 0; seed < 10000; ++seed) {
    RandomExpressions expressions(seed);
    const auto [expr, value] = expressions.next(4);
    ASSERT_EQ(expressions.evaluate(expr).asConstant(), value) << seed << ": " << expr.str();
    ASSERT_LE(expr.range().low, value) << seed << ": " << expr.str();
    ASSERT_GE(expr.range().high, value) << seed << ": " << expr.str();
  }
}

TEST(Expr, SplittingAnOffsetAndJoiningItCancels) {
  const Extents shape = {Expr::symbol(0), 7, Expr::symbol(1), 3};
  const Expr offset = indexVariable(0, product(shape));
  EXPECT_EQ(linearize(delinearize(offset, shape), shape).str(), offset.str());
}

TEST(Expr, LanesStayContiguousThroughAReshape) {
  const Expr lane = Expr::variable(0, {0, 7});
  const Coordinates split = delinearize(Expr::variable(1, {0, 47}) * 8 + lane, {12, 32});
  EXPECT_EQ(split[0].str(), "div(i1, 4)");
  EXPECT_EQ(split[1].slope(0), Expr(1));
}

TEST(Expr, ASymbolicCountDividesExactly) {
  const Expr batch = Expr::symbol(0);
  EXPECT_EQ(floorDiv(batch * Expr::symbol(1) * 12, batch * 4).str(), "3 * s1");
}

TEST(Expr, ProvesOnlyWhatAlwaysHolds) {
  const Expr size = Expr::symbol(0);
  EXPECT_TRUE(provablyAtMost(mod(size, 8), 7));
  EXPECT_TRUE(provablyDifferent(size, size + 1));
  EXPECT_FALSE(provablyAtMost(1, size));
  EXPECT_FALSE(provablyDifferent(size, Expr::symbol(1)));
}

}  // namespace
}  // namespace heddle
