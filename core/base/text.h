// Small pieces of parsing and printing.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace heddle {

inline std::string_view trimmed(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t");
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(" \t") + 1 - first);
}

/// The trimmed parts between separators. Blank text has none.
inline std::vector<std::string_view> splitAt(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  if (trimmed(text).empty()) return parts;
  for (size_t end = 0; end != std::string_view::npos; text.remove_prefix(end + 1)) {
    end = text.find(separator);
    parts.push_back(trimmed(text.substr(0, end)));
  }
  return parts;
}

/// `show(item)` for each item, with `separator` between them.
template <typename Items, typename Show>
std::string joined(const Items& items, std::string_view separator, Show show) {
  std::string text;
  bool isFirst = true;
  for (const auto& item : items) {
    if (!isFirst) text += separator;
    text += show(item);
    isFirst = false;
  }
  return text;
}

}  // namespace heddle
