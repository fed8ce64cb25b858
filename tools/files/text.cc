#include "tools/files/text.h"

#include <iconv.h>

#include <algorithm>

namespace heddle::files {
namespace {

Result<std::string> toUtf8(std::string_view stored) {
  const bool isWide = stored.starts_with("\xff\xfe") || stored.starts_with("\xfe\xff");
  const char* encoding = isWide ? "UTF-16" : "UTF-8";
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1) return systemFailure("cannot decode text");
  std::string text(2 * stored.size(), '\0');
  char* from = const_cast<char*>(stored.data());
  char* to = text.data();
  size_t unread = stored.size();
  size_t room = text.size();
  iconv(converter, &from, &unread, &to, &room);
  iconv_close(converter);
  text.resize(text.size() - room);
  const auto end = std::ranges::find(text, '\0');
  if (unread == 0 && end == text.end()) return text;
  return invalidArgument("line {} is not {} text: save the file as UTF-8",
                         1 + std::count(text.begin(), end, '\n'), encoding);
}

}  // namespace

Result<std::vector<std::string>> decodeLines(Bytes bytes) {
  HEDDLE_ASSIGN(const std::string whole, toUtf8(textOf(bytes)));
  std::vector<std::string> lines;
  for (std::string_view text = withoutByteOrderMark(whole); !text.empty();) {
    text.remove_prefix(lines.emplace_back(text.substr(0, text.find_first_of("\r\n"))).size());
    // Python's csv module, for one, ends lines with CR CR LF on Windows.
    const size_t feed = text.find_first_not_of('\r');
    const bool endsInFeed = feed != std::string_view::npos && text[feed] == '\n';
    text.remove_prefix(endsInFeed ? feed + 1 : std::min<size_t>(text.size(), 1));
  }
  return lines;
}

}  // namespace heddle::files
