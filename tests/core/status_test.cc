#include "core/base/status.h"

#include "tests/status_matchers.h"

namespace heddle {
namespace {

Result<int> half(int value) {
  if (value % 2 != 0) return invalidArgument("{} is odd", value);
  return value / 2;
}

Result<int> quarter(int value) {
  HEDDLE_ASSIGN(int halved, half(value));
  return half(halved);
}

TEST(Status, ContextGoesInFrontOfAFailureOnly) {
  EXPECT_OK(Status().within("loading"));
  const Status status = unsupported("no {}", "strings").within("loading");
  EXPECT_EQ(status.code(), StatusCode::kUnsupported);
  EXPECT_EQ(status.message(), "loading: no strings");
}

TEST(Result, AssignPassesOnTheValueOrTheFirstFailure) {
  ASSERT_ASSIGN(int value, quarter(12));
  EXPECT_EQ(value, 3);
  EXPECT_THAT(quarter(7), FailsWith("7 is odd"));
}

TEST(Result, ReadingAFailureGivesItsMessage) {
  EXPECT_THAT([] { return *half(7); },
              ::testing::ThrowsMessage<std::exception>(::testing::EndsWith("read: 7 is odd")));
}

}  // namespace
}  // namespace heddle
