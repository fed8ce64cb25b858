// Errors as values. Success is a null pointer, so it costs nothing.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>

namespace heddle {

/// The values cross process boundaries: never renumber them.
enum class StatusCode : uint8_t {
  kOk = 0,
  kInvalidArgument = 1,  ///< The caller's input is wrong.
  kUnsupported = 2,      ///< The input is valid, but Heddle cannot do it.
  kNotFound = 3,
  kDataLoss = 4,     ///< Stored bytes are damaged.
  kUnavailable = 5,  ///< The system refused: memory, a file, a process, a device.
  kCancelled = 6,
  kInternal = 7,  ///< A fault in Heddle.
};

class [[nodiscard]] Status {
 public:
  Status() = default;
  Status(StatusCode code, std::string message);

  bool ok() const { return failure_ == nullptr; }
  StatusCode code() const { return ok() ? StatusCode::kOk : failure_->code; }
  std::string_view message() const { return ok() ? std::string_view() : failure_->message; }

  /// The same status, with "context: " in front of a failure's message.
  Status within(std::string_view context) const;
  /// Throws a std::bad_variant_access whose what() has the message.
  [[noreturn]] void refuseRead() const;

 private:
  struct Failure {
    StatusCode code;
    std::string message;
  };
  std::shared_ptr<const Failure> failure_;
};

template <typename... Args>
Status failure(StatusCode code, fmt::format_string<Args...> format, Args&&... args) {
  return {code, fmt::vformat(format, fmt::make_format_args(args...))};
}

template <typename... Args>
Status invalidArgument(fmt::format_string<Args...> format, Args&&... args) {
  return failure(StatusCode::kInvalidArgument, format, std::forward<Args>(args)...);
}

template <typename... Args>
Status unsupported(fmt::format_string<Args...> format, Args&&... args) {
  return failure(StatusCode::kUnsupported, format, std::forward<Args>(args)...);
}

/// A value, or the failure that explains why there is none. Reading the value of a failure is the
/// caller's mistake, and throws.
template <typename T>
class [[nodiscard]] Result {
 public:
  Result(Status failure) : state_(std::in_place_index<0>, std::move(failure)) {}

  template <typename U = T>
    requires(std::is_convertible_v<U, T> && !std::is_same_v<std::decay_t<U>, Status> &&
             !std::is_same_v<std::decay_t<U>, Result>)
  Result(U&& value) : state_(std::in_place_index<1>, std::forward<U>(value)) {}

  bool ok() const { return state_.index() == 1; }
  Status status() const { return ok() ? Status() : std::get<0>(state_); }

  T& operator*() & { return valueIn(state_); }
  const T& operator*() const& { return valueIn(state_); }
  T&& operator*() && { return std::move(valueIn(state_)); }
  T* operator->() { return &**this; }
  const T* operator->() const { return &**this; }

 private:
  static auto& valueIn(auto& state) {
    if (state.index() != 1) std::get<0>(state).refuseRead();
    return std::get<1>(state);
  }

  std::variant<Status, T> state_;
};

}  // namespace heddle

/// Returns from the enclosing function if `expression`, a Status, is a failure.
#define HEDDLE_TRY(expression)                                              \
  do {                                                                      \
    if (::heddle::Status heddleStatus = (expression); !heddleStatus.ok()) { \
      return heddleStatus;                                                  \
    }                                                                       \
  } while (false)

#define HEDDLE_JOIN_TOKENS(a, b) a##b
#define HEDDLE_JOIN(a, b) HEDDLE_JOIN_TOKENS(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define HEDDLE_ASSIGN_FROM(result, target, ...) \
  auto result = (__VA_ARGS__);                  \
  if (!result.ok()) return result.status();     \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

/// Moves a Result's value into `target`, or returns its failure from the enclosing function.
#define HEDDLE_ASSIGN(target, ...) \
  HEDDLE_ASSIGN_FROM(HEDDLE_JOIN(heddleResult, __LINE__), target, __VA_ARGS__)
