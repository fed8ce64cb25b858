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

}  // namespace heddle
