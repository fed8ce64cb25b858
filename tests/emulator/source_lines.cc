#include "tests/emulator/source_lines.h"

#include <fmt/core.h>

#include <charconv>
#include <iomanip>
#include <map>
#include <sstream>

namespace heddle::emulator {
namespace {

/// Such as " (kernel.py:7)", or nothing.
std::string sourceOf(std::string_view ptx, int wanted) {
  std::map<int, std::string> files;
  int file = 0, sourceLine = 0, number = 0;
  std::istringstream lines{std::string(ptx)};
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    std::string first;
    words >> first;
    if (int index = 0; first == ".file" && words >> index) words >> std::quoted(files[index]);
    if (++number > wanted) continue;
    if (first == ".loc") words >> file >> sourceLine;
    if (line.find(".entry ") != std::string::npos) sourceLine = 0;
  }
  return sourceLine == 0 ? "" : fmt::format(" ({}:{})", files[file], sourceLine);
}

}  // namespace

std::string withSourceLines(std::string_view report, std::string_view ptx) {
  constexpr std::string_view kWord = "line ";
  std::map<int, std::string> known;
  std::string result;
  for (size_t at = report.find(kWord); at != std::string_view::npos; at = report.find(kWord)) {
    int line = 0;
    const char* end =
        std::from_chars(report.data() + at + kWord.size(), report.data() + report.size(), line).ptr;
    if (!known.contains(line)) known[line] = sourceOf(ptx, line);
    result.append(report.substr(0, end - report.data())).append(known[line]);
    report.remove_prefix(end - report.data());
  }
  return result.append(report);
}

}  // namespace heddle::emulator
