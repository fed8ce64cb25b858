#include "tools/files/labels.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "core/base/text.h"

namespace heddle::files {
namespace {

using NumberedNames = std::map<size_t, std::string_view>;

/// Empty unless every line starts with a number of its own, and those number the classes. They do
/// not where they are amounts, as in "2 euro" or "4 stars", and then most lines share their unit.
NumberedNames numberedNames(std::span<const std::string_view> lines, size_t classes) {
  NumberedNames names;
  std::map<std::string_view, size_t> units;
  size_t commonest = 0;
  for (const std::string_view line : lines) {
    if (line.empty()) continue;
    size_t number = 0;
    const auto [end, error] = std::from_chars(line.begin(), line.end(), number);
    const size_t digits = end - line.begin();
    const size_t start = line.find_first_not_of(" \t:,;", digits);
    if (error != std::errc() || start == digits || start == std::string_view::npos ||
        !names.emplace(number, line.substr(start)).second) {
      return {};
    }
    if (line.substr(digits, start - digits) == " ") {
      commonest = std::max(commonest, ++units[line.substr(start)]);
    }
  }
  if (names.empty() || (commonest > 1 && 2 * commonest > names.size())) return {};
  const size_t first = names.begin()->first;
  const size_t last = names.rbegin()->first;
  const bool isComplete = first <= 1 && last - first + 1 == names.size();
  const bool skipsClasses = names.size() < classes && last <= classes;
  return isComplete || skipsClasses ? names : NumberedNames();
}

}  // namespace

Result<std::vector<std::string>> parseLabels(std::span<const std::string> lines, size_t classes) {
  std::vector<std::string_view> names(lines.size());
  std::ranges::transform(lines, names.begin(), trimmed);

  if (const NumberedNames numbered = numberedNames(names, classes); !numbered.empty()) {
    const size_t last = numbered.rbegin()->first;
    const size_t base = last == classes && !numbered.contains(0) ? 1 : 0;
    if (last - base >= classes) {
      return invalidArgument("the labels are numbered up to {} for {} classes", last, classes);
    }
    std::vector<std::string> labels(classes);
    for (const auto& [number, name] : numbered) labels[number - base] = name;
    return labels;
  }
  // A blank line holds the place of a class with no name, unless every class has one without it.
  const size_t count = names.size() - std::ranges::count(names, std::string_view());
  if (count == classes) std::erase(names, std::string_view());
  while (!names.empty() && names.back().empty()) names.pop_back();
  if (names.size() != classes) {
    return invalidArgument("there are {} labels for {} classes", names.size(), classes);
  }
  return std::vector<std::string>(names.begin(), names.end());
}

}  // namespace heddle::files
