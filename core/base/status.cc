#include "core/base/status.h"

namespace heddle {

Status::Status(StatusCode code, std::string message) {
  if (code != StatusCode::kOk) {
    failure_ = std::make_shared<const Failure>(Failure{code, std::move(message)});
  }
}

Status Status::within(std::string_view context) const {
  return ok() ? *this : Status(code(), fmt::format("{}: {}", context, message()));
}

void Status::refuseRead() const {
  struct FailedResult : std::bad_variant_access {
    explicit FailedResult(Status cause) : cause(std::move(cause)) {}
    const char* what() const noexcept override {
      return cause.ok() ? bad_variant_access::what() : cause.failure_->message.c_str();
    }

    Status cause;
  };
  throw FailedResult(within("the value of a failed Result was read"));
}

}  // namespace heddle
