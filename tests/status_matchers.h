// GoogleTest assertions on Status and Result.
#pragma once

#include <gmock/gmock.h>

#include <ostream>
#include <string>

#include "core/base/status.h"

namespace heddle {

inline Status statusOf(const Status& status) { return status; }

template <typename T>
Status statusOf(const Result<T>& result) {
  return result.status();
}

inline void PrintTo(const Status& status, std::ostream* out) {
  *out << (status.ok() ? "success" : status.message());
}

template <typename T>
void PrintTo(const Result<T>& result, std::ostream* out) {
  PrintTo(result.status(), out);
}

MATCHER(Succeeds, "") { return statusOf(arg).ok(); }

/// A failure whose message contains `text`.
MATCHER_P(FailsWith, text, "") {
  const Status status = statusOf(arg);
  return !status.ok() && status.message().find(text) != std::string::npos;
}

}  // namespace heddle

#define ASSERT_OK(...) ASSERT_THAT((__VA_ARGS__), ::heddle::Succeeds())
#define EXPECT_OK(...) EXPECT_THAT((__VA_ARGS__), ::heddle::Succeeds())

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define ASSERT_ASSIGN_FROM(result, target, ...) \
  auto result = (__VA_ARGS__);                  \
  ASSERT_OK(result);                            \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

/// Moves a Result's value into `target`, or fails the test.
#define ASSERT_ASSIGN(target, ...) \
  ASSERT_ASSIGN_FROM(HEDDLE_JOIN(testResult, __LINE__), target, __VA_ARGS__)
