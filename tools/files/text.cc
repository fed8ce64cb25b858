#include "tools/files/text.h"

#include <algorithm>
#include <charconv>
#include <optional>

namespace heddle::files {
namespace {

using Labels = std::map<int64_t, std::string>;

std::optional<Labels> numberedLabels(const std::vector<std::string_view>& lines) {
  Labels labels;
  for (std::string_view line : lines) {
    line.remove_prefix(std::min(line.size(), line.find_first_not_of(" \t")));
    if (line.empty()) continue;
    int64_t number = 0;
    const size_t digits = std::from_chars(line.begin(), line.end(), number).ptr - line.begin();
    const size_t name = line.find_first_not_of(" \t:,", digits);
    const bool inOrder =
        labels.empty() ? number == 0 || number == 1 : number > labels.rbegin()->first;
    if (digits == 0 || name == digits || name == std::string_view::npos || !inOrder) {
      return std::nullopt;
    }
    labels[number] = line.substr(name);
  }
  return labels;
}

}  // namespace

Result<std::vector<std::string_view>> splitLines(std::string_view text) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    return unsupported("the text is UTF-16: save it as UTF-8");
  }
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    if (line.ends_with('\r')) line.remove_suffix(1);
    lines.push_back(line);
  }
  return lines;
}

Result<Labels> parseLabels(std::string_view text) {
  HEDDLE_ASSIGN(std::vector<std::string_view> lines, splitLines(text));
  while (!lines.empty() && lines.back().empty()) lines.pop_back();
  if (std::optional<Labels> numbered = numberedLabels(lines)) return *std::move(numbered);
  Labels labels;
  for (size_t i = 0; i < lines.size(); ++i) labels[i] = lines[i];
  return labels;
}

}  // namespace heddle::files
