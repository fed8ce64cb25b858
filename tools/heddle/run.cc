// `heddle run`
#include <algorithm>
#include <cmath>
#include <filesystem>
#include <numeric>
#include <set>

#include "core/types/string_tensor.h"
#include "tools/files/labels.h"
#include "tools/files/npy.h"
#include "tools/files/output.h"
#include "tools/files/text.h"
#include "tools/heddle/inputs.h"

namespace heddle::cli {
namespace {

using files::Array;

constexpr size_t kShownValues = 8;
constexpr int kDefaultTop = 5;
constexpr size_t kMaxFileName = 200;

bool hasValues(ElementType type) {
  return files::isFloat(type) || files::isInteger(type) || type == ElementType::kBool;
}

Status printSummary(const Port& output, const Array& array) {
  std::vector<std::string_view> strings;
  if (array.type == ElementType::kString) HEDDLE_TRY(unpackStrings(array.data, strings));
  const size_t count = hasValues(array.type) ? array.size() : strings.size();
  std::string values;
  for (size_t i = 0; i < std::min(count, kShownValues); ++i) {
    values += !strings.empty()             ? fmt::format(" \"{}\"", strings[i])
              : files::isFloat(array.type) ? fmt::format(" {:.6g}", array.get(i))
                                           : fmt::format(" {:.0f}", array.get(i));
  }
  fmt::print("{}: {}{}{}\n", printable(output.name), files::describe(array.type, array.shape),
             printable(values), count > kShownValues ? " ..." : "");
  return {};
}

/// A name that stays inside the folder, whatever the tensor is called.
std::string fileNameFor(const Port& output, std::set<std::string>& taken) {
  std::string stem = output.name.empty() ? "output" : printable(output.name);
  // The cut must not fall inside a character.
  size_t length = std::min(stem.size(), kMaxFileName);
  while ((stem[length] & 0xc0) == 0x80) --length;
  stem.resize(length);
  const auto unsafe = [](unsigned char byte) {
    return byte < 0x80 && !std::isalnum(byte) && byte != '-';
  };
  std::ranges::replace_if(stem, unsafe, '_');
  std::string name = stem;
  for (int copy = 1; !taken.insert(name).second; ++copy) name = fmt::format("{}_{}", stem, copy);
  return name + ".npy";
}

Status writeOutputs(const Workload& workload, const std::filesystem::path& folder) {
  HEDDLE_TRY(files::makeFolder(folder));
  std::set<std::string> taken;
  for (const Port& output : workload.outputs) {
    const std::string path = folder / fileNameFor(output, taken);
    HEDDLE_TRY(files::writeNpy(path, workload.read(output)));
    note("wrote '{}' to {}", output.name, path);
  }
  return {};
}

Status printTop(const Port& output, const Array& array, size_t top,
                const std::optional<std::vector<std::string>>& labelLines) {
  if (!hasValues(array.type) || array.size() == 0) {
    return invalidArgument("--top needs scores, but the first output is {}",
                           files::describe(array.type, array.shape));
  }
  // The classes lie along the last axis, but for trailing ones, as in [1, 1000, 1, 1].
  size_t classes = 1;
  for (const int64_t size : array.shape) classes = size > 1 ? size : classes;
  std::vector<std::string> labels(classes);
  if (labelLines) {
    Result<std::vector<std::string>> parsed = files::parseLabels(*labelLines, classes);
    if (parsed.ok()) {
      labels = *std::move(parsed);
    } else {
      note("{}, so no names are shown: give each class a line, or start lines with their numbers",
           parsed.status().message());
    }
  }
  for (size_t row = 0; row < array.size(); row += classes) {
    std::vector<double> scores(classes);
    for (size_t i = 0; i < classes; ++i) {
      const double stored = array.get(row + i);
      scores[i] = output.isQuantized() ? (stored - output.zeroPoint()) * output.scale() : stored;
    }
    std::vector<size_t> order(classes);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](size_t i) {
      return std::pair(std::isnan(scores[i]) ? HUGE_VAL : -scores[i], i);
    });
    order.resize(std::min(top, classes));
    if (row > 0) fmt::print("\n");
    for (const size_t index : order) {
      fmt::print("{:9.4f} {:5}{}\n", scores[index], index,
                 labels[index].empty() ? "" : "  " + printable(labels[index]));
    }
  }
  return {};
}

Result<std::vector<std::string>> readLines(const std::string& path) {
  HEDDLE_ASSIGN(const MappedFile file, MappedFile::open(path));
  Result<std::vector<std::string>> lines = files::decodeLines(file.bytes());
  if (!lines.ok()) return lines.status().within(path);
  return lines;
}

}  // namespace

Status run(const ModelArguments& model, const InputArguments& inputs,
           const RunArguments& arguments) {
  HEDDLE_ASSIGN(const Workload workload, Workload::open(model));
  std::optional<std::vector<std::string>> labels;
  if (!arguments.labels.empty()) {
    HEDDLE_ASSIGN(labels, readLines(arguments.labels));
  }
  HEDDLE_ASSIGN(const std::vector<Array> arrays, readInputs(workload, inputs));
  HEDDLE_TRY(workload.feed(arrays));
  HEDDLE_TRY(workload.invoke());
  if (!workload.isRoot()) return {};

  if (!arguments.outputDir.empty()) HEDDLE_TRY(writeOutputs(workload, arguments.outputDir));
  if (!workload.outputs.empty() && (arguments.top > 0 || labels)) {
    const Port& first = workload.outputs.front();
    return printTop(first, workload.read(first), arguments.top > 0 ? arguments.top : kDefaultTop,
                    labels);
  }
  for (const Port& output : workload.outputs)
    HEDDLE_TRY(printSummary(output, workload.read(output)));
  return {};
}

}  // namespace heddle::cli
