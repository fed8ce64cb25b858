// JSON output.
#pragma once

#include <fmt/core.h>

#include <nlohmann/json.hpp>

namespace heddle::cli {

using Json = nlohmann::ordered_json;

/// Bytes of a name that are not UTF-8 become U+FFFD.
inline void printJson(const Json& json) {
  fmt::print("{}\n", json.dump(2, ' ', false, Json::error_handler_t::replace));
}

}  // namespace heddle::cli
