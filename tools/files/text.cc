#include "tools/files/text.h"

#include <iconv.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <optional>

#include "core/text.h"

#include "core/file.h"

namespace heddle::files {
namespace {

/// The text starts with a byte-order mark, which is dropped.
Result<std::string> fromUtf16(std::string_view text) {
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    return unsupported("the text is UTF-16, which this system cannot convert: save it as UTF-8");
  }
  std::string converted(2 * text.size(), '\0');
  char* from = const_cast<char*>(text.data());
  char* to = converted.data();
  size_t unread = text.size();
  size_t room = converted.size();
  iconv(converter, &from, &unread, &to, &room);
  iconv_close(converter);
  if (unread != 0) {
    return invalidArgument("the text is marked as UTF-16, but byte {} is not",
                           text.size() - unread);
  }
  converted.resize(converted.size() - room);
  return converted;
}

std::optional<Labels> numberedLabels(std::span<const std::string_view> lines) {
  Labels labels;
  for (const std::string_view line : lines) {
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

std::string validUtf8(std::string_view text) {
  using nlohmann::json;
  return json::parse(json(text).dump(-1, ' ', false, json::error_handler_t::replace))
      .get<std::string>();
}

Result<std::vector<std::string>> splitLines(std::string_view text) {
  std::string converted;
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    HEDDLE_ASSIGN(converted, fromUtf16(text));
    text = converted;
  }
  text = withoutByteOrderMark(text);
  const char end = text.find('\n') == std::string_view::npos ? '\r' : '\n';
  std::vector<std::string> lines;
  while (!text.empty()) {
    std::string_view line = text.substr(0, text.find(end));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    while (line.ends_with('\r')) line.remove_suffix(1);
    lines.emplace_back(line);
  }
  return lines;
}

Labels parseLabels(std::span<const std::string> lines, size_t classes) {
  std::vector<std::string_view> names(lines.size());
  std::ranges::transform(lines, names.begin(), trimmed);
  while (!names.empty() && names.back().empty()) names.pop_back();

  if (std::optional<Labels> numbered = numberedLabels(names)) {
    const bool countsFromOne = !numbered->empty() && numbered->size() == classes &&
                               numbered->begin()->first == 1 &&
                               numbered->rbegin()->first == std::ssize(*numbered);
    if (!countsFromOne) return *std::move(numbered);
    Labels shifted;
    for (const auto& [number, name] : *numbered) shifted[number - 1] = name;
    return shifted;
  }
  // A blank line holds the place of a class with no name, unless every class has one without it.
  const size_t blanks = std::ranges::count(names, std::string_view());
  if (names.size() - blanks == classes) std::erase(names, std::string_view());
  Labels labels;
  for (size_t i = 0; i < names.size(); ++i) labels[i] = names[i];
  return labels;
}

}  // namespace heddle::files
