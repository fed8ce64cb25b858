// An update costs what it writes, unless its base is still needed.
#include "tests/emit/fixture.h"

namespace heddle {
namespace {

using InPlaceTest = EmitTest;

TEST_F(InPlaceTest, AVariableIsUpdatedWhereItLies) {
  ASSERT_OK(load(R"(graph.variable @v : T(2)
    func.func @main(%x: T(2)) -> T(2) {
      %old = graph.read @v : T(2)
      %once = update(%old, %x; 2)
      %seen = mix(%old, %x; 2)
      %twice = update(%once, %x; 2)
      graph.write @v, %twice : T(2)
      return %seen : T(2) })"));
  EXPECT_EQ(copies(), 0);
  expectRun({{1, 2}}, {{3, 6}});
  expectRun({{1, 1}}, {{9, 15}});
}

TEST_F(InPlaceTest, ABaseThatIsReadAfterTheResultIsCopied) {
  ASSERT_OK(load(R"(func.func @main(%x: T(1)) -> T(1) {
      %base = mix(%x, %x; 1)
      %new = update(%base, %x; 1)
      %both = mix(%base, %new; 1)
      return %both : T(1) })"));
  EXPECT_EQ(copies(), 1);
  expectRun({{1}}, {{67}});
}

TEST_F(InPlaceTest, ALoopCopiesOnlyItsFirstValues) {
  ASSERT_OK(load(R"(func.func @main(%x: T(2), %trips: T(1)) -> T(2) {
      %step = graph.constant dense<-1> : T(1)
      %last, %count = scf.while (%a = %x, %i = %trips) : (T(2), T(1)) -> (T(2), T(1)) {
        %more = test(%i; 1)
        scf.condition(%more) %a, %i : T(2), T(1)
      } do {
      ^bb0(%b: T(2), %j: T(1)):
        %c = update(%b, %x; 2)
        %k = update(%j, %step; 1)
        %zero = mix(%step, %step; 1)
        scf.yield %c, %zero : T(2), T(1)
      }
      return %last : T(2) })"));
  EXPECT_EQ(copies(), 2);
  expectRun({{1, 2}, {1}}, {{6, 12}});
}

TEST_F(InPlaceTest, AFailedCheckLeavesAVariableAsItWas) {
  // The first check can move above the update. The second needs its result.
  for (const std::string checked : {"%x", "%new"}) {
    ASSERT_OK(load(R"(graph.variable @v : T(1)
      func.func @main(%x: T(1)) -> T(1) {
        %old = graph.read @v : T(1)
        %new = update(%old, %x; 1)
        %fine = test()" +
                   checked + R"(; 1)
        graph.check %fine_, "negative" : tensor<i1>
        graph.write @v, %new : T(1)
        %seen = mix(%new, %x; 1)
        return %seen : T(1) })"));
    EXPECT_EQ(copies() == 0, checked == "%x");
    expectRun({{1}}, {{4}});
    EXPECT_FALSE(run({{-100}}).ok());
    expectRun({{2}}, {{13}});
  }
}

TEST_F(InPlaceTest, AnOutputMayLiveInTheInputThatItUpdates) {
  ASSERT_OK(load(R"(func.func @main(%x: T(1), %cache: T(1), %kept: T(1)) -> (T(1), T(1), T(1)) {
      %new = update(%cache, %x; 1)
      %other = update(%kept, %x; 1)
      %both = mix(%kept, %other; 1)
      return %both, %other, %new : T(1), T(1), T(1) })"));
  ASSERT_EQ(variant().aliases.size(), 1);
  EXPECT_EQ(variant().aliases[0].input, 1);
  EXPECT_EQ(variant().aliases[0].output, 2);
  EXPECT_TRUE(variant().aliases[0].checksFirst);
}

}  // namespace
}  // namespace heddle
