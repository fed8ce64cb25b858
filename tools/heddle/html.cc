// `heddle inspect --html`
#include "tools/heddle/html.h"

#include <string_view>

namespace heddle::cli {
namespace {

constexpr std::string_view kPage =
#include "tools/heddle/report.html.inc"
    ;
constexpr std::string_view kPlaceholder = "@REPORT@";

}  // namespace

std::string pageFor(const Json& report) {
  // With no '<', no name in the model can end the script that holds the report.
  std::string data;
  for (const char character : report.dump(-1, ' ', false, Json::error_handler_t::replace)) {
    character == '<' ? data.append("\\u003c") : data.append(1, character);
  }
  return std::string(kPage).replace(kPage.find(kPlaceholder), kPlaceholder.size(), data);
}

}  // namespace heddle::cli
