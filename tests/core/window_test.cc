#include "core/operators/window.h"

#include <random>

#include "tests/status_matchers.h"

namespace heddle::ops {
namespace {

Placement placed(const Window& window, const Expr& extent) {
  return *Placement::of(window, std::vector<Expr>{1, extent, 3});
}

TEST(Window, SymbolicPlacementsAgreeWithCountingPlaces) {
  std::mt19937 random(1);
  const auto upTo = [&](int64_t most) { return static_cast<int64_t>(random() % (most + 1)); };
  for (int round = 0; round < 500; ++round) {
    const Window window{{1 + upTo(4)}, {1 + upTo(4)},
                        {1 + upTo(2)}, round % 2 == 0 ? Padding::kSame : Padding::kGiven,
                        {upTo(3)},     {upTo(3)}};
    const int64_t extent = upTo(20), stride = window.strides[0];
    const Placement fixed = placed(window, extent), open = placed(window, Expr::symbol(0));
    const int64_t low = fixed.low[1].constant(), high = fixed.high[1].constant();
    int64_t places = 0;
    while (places * stride + window.reach(0) <= low + extent + high) ++places;
    EXPECT_EQ(fixed.output, (std::vector<Expr>{1, places, 3}));
    if (window.padding == Padding::kSame) {
      EXPECT_EQ(places, (extent + stride - 1) / stride);
      EXPECT_THAT(high - low, testing::AnyOf(0, 1));
    }
    const auto bound = [&](const Expr& size) {
      return size.substitute([&](const Atom&) { return Expr(extent); });
    };
    EXPECT_EQ(bound(open.low[1]), low);
    EXPECT_EQ(bound(open.high[1]), high);
    EXPECT_EQ(max(bound(open.output[1]), 0), places);
  }
}

TEST(Window, RefusesAReachThatOverflows) {
  const Window window{{INT64_MAX}, {1}, {INT64_MAX}};
  EXPECT_THAT(Placement::of(window, std::vector<Expr>(3, 1)), FailsWith("its window has size"));
}

}  // namespace
}  // namespace heddle::ops
