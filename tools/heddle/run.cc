// `heddle run`
#include <fmt/format.h>
#include <strings.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <set>

#include "core/types/string_tensor.h"
#include "tools/files/npy.h"
#include "tools/files/output.h"
#include "tools/heddle/draw.h"
#include "tools/heddle/json.h"

namespace heddle::cli {
namespace {

using files::Array;

constexpr size_t kShownValues = 8;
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

/// A name that stays inside the folder, whatever the tensor or the file is called.
std::string fileNameFor(const std::string& wanted, std::set<std::string>& taken) {
  std::string stem = wanted.empty() ? "output" : printable(wanted);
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
  return name;
}

Status writeOutputs(const Workload& workload, const std::vector<Array>& outputs,
                    const std::filesystem::path& folder) {
  HEDDLE_TRY(files::makeFolder(folder));
  std::set<std::string> taken;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = workload.outputs[i].name;
    const std::string path = folder / (fileNameFor(name, taken) + ".npy");
    HEDDLE_TRY(files::writeNpy(path, outputs[i]));
    note("wrote '{}' to {}", name, path);
  }
  return {};
}

/// What places are measured in: the pixels of the user's image, or fractions if there is none.
struct Frame {
  double width = 1;
  double height = 1;
};

void printClass(const Class& what, const std::string& place = "") {
  fmt::print("{:9.4f} {:5}{}{}\n", what.score, what.index, place,
             what.label.empty() ? "" : "  " + printable(what.label));
}

void printFindings(const Findings& found, const Frame& frame) {
  for (const std::vector<Class>& ranking : found.rankings) {
    if (&ranking != found.rankings.data()) fmt::print("\n");
    for (const Class& what : ranking) printClass(what);
  }
  const auto place = [&](double x, double y) {
    return fmt::format(" {0:7.{2}f} {1:7.{2}f}", x * frame.width, y * frame.height,
                       frame.width == 1 ? 3 : 0);
  };
  if (found.boxes) {
    fmt::print("    score class    left     top   right  bottom\n");
    for (const Box& box : *found.boxes)
      printClass(box.what, place(box.left, box.top) + place(box.right, box.bottom));
    if (found.boxes->empty()) note("no box has a high enough score: --threshold sets the lowest");
  }
  if (found.mask) {
    fmt::print("    share class\n");
    for (const Class& what : found.mask->shares) printClass(what);
  }
  if (found.keyPoints) {
    fmt::print("    score point       x       y\n");
    for (const KeyPoint& point : *found.keyPoints) {
      fmt::print("{:>9} {:5}{}\n", point.score ? fmt::format("{:.4f}", *point.score) : "-",
                 point.index, place(point.x, point.y));
    }
  }
}

Json describeClass(const Class& what, const char* measure = "score") {
  Json json = {{"class", what.index}, {measure, what.score}};
  if (!what.label.empty()) json["label"] = what.label;
  return json;
}

void describeFindings(const Findings& found, const Frame& frame, Json& json) {
  for (const std::vector<Class>& ranking : found.rankings) {
    Json& row = json["classes"].emplace_back(Json::array());
    for (const Class& what : ranking) row.push_back(describeClass(what));
  }
  if (found.boxes) {
    Json& list = json["detections"] = Json::array();
    for (const Box& box : *found.boxes) {
      list.emplace_back(describeClass(box.what))["box"] = {{"left", box.left * frame.width},
                                                           {"top", box.top * frame.height},
                                                           {"right", box.right * frame.width},
                                                           {"bottom", box.bottom * frame.height}};
    }
  }
  if (found.mask) {
    for (const Class& what : found.mask->shares)
      json["segments"].push_back(describeClass(what, "share"));
  }
  if (found.keyPoints) {
    Json& list = json["key_points"] = Json::array();
    for (const KeyPoint& point : *found.keyPoints) {
      list.push_back(
          {{"point", point.index}, {"x", point.x * frame.width}, {"y", point.y * frame.height}});
      if (point.score) list.back()["score"] = *point.score;
    }
  }
}

Result<Json> describeOutput(const Port& output, const Array& array, bool withValues) {
  Json json = {{"name", output.name}, {"type", nameOf(array.type)}, {"shape", array.shape}};
  if (output.isQuantized())
    json.update({{"scale", output.scale()}, {"zero_point", output.zeroPoint()}});
  if (array.type == ElementType::kString) {
    std::vector<std::string_view> strings;
    HEDDLE_TRY(unpackStrings(array.data, strings));
    json["values"] = strings;
  } else if (withValues && hasValues(array.type)) {
    Json& values = json["values"] = Json::array();
    for (size_t i = 0, count = array.size(); i < count; ++i) {
      const long double value = array.get(i);
      values.push_back(files::isFloat(array.type) ? Json(static_cast<double>(value))
                       : value < 0                ? Json(static_cast<int64_t>(value))
                                                  : Json(static_cast<uint64_t>(value)));
    }
  }
  return json;
}

/// Shows and stores the results of one run after another.
class Reporter {
 public:
  Reporter(const Workload& workload, const InputArguments& inputs, const RunArguments& arguments,
           OutputReader reader)
      : workload_(workload), inputs_(inputs), arguments_(arguments), reader_(std::move(reader)) {}

  Status report(const Inputs& inputs) {
    std::vector<Array> outputs;
    outputs.reserve(workload_.outputs.size());
    for (const Port& output : workload_.outputs) outputs.push_back(workload_.read(output));
    const std::string name = fileNameFor(
        inputs.files.empty() ? "" : std::filesystem::path(inputs.files.front()).stem(), taken_);
    if (const std::filesystem::path folder = arguments_.outputDir; !folder.empty())
      HEDDLE_TRY(writeOutputs(workload_, outputs, inputs.isOneOfMany ? folder / name : folder));

    HEDDLE_ASSIGN(const Findings found, reader_.read(inputs, outputs));
    Frame frame;
    if (!inputs.image.empty() && (found.boxes || !arguments_.draw.empty())) {
      HEDDLE_ASSIGN(const MappedFile file, MappedFile::open(inputs.image));
      HEDDLE_ASSIGN(files::Image image,
                    files::decodeImage(file.bytes(), kDynamicDim, kDynamicDim, 3));
      frame = {1.0 * image.width, 1.0 * image.height};
      if (!arguments_.draw.empty()) HEDDLE_TRY(writeDrawing(inputs, name, found, image));
    } else if (!arguments_.draw.empty()) {
      return invalidArgument("--draw needs an image to draw on, but no input is one");
    }
    return arguments_.json ? describe(inputs, outputs, found, frame)
                           : print(inputs, outputs, found, frame);
  }

  void finish() const {
    if (arguments_.json) fmt::print("[\n{}\n]\n", fmt::join(runs_, ",\n"));
  }

 private:
  Status writeDrawing(const Inputs& inputs, const std::string& name, const Findings& found,
                      files::Image& image) const {
    if (found.outputs.empty()) {
      return invalidArgument("--draw finds no boxes, mask, key points or classes in the outputs");
    }
    std::filesystem::path path = arguments_.draw;
    std::error_code ignored;
    const bool isFolder = !path.has_extension() || std::filesystem::is_directory(path, ignored);
    if (!isFolder && (inputs.isOneOfMany || strcasecmp(path.extension().c_str(), ".png") != 0)) {
      return invalidArgument("--draw {}: expected a folder, or for one run a .png file",
                             path.string());
    }
    if (isFolder) {
      HEDDLE_TRY(files::makeFolder(path));
      path /= name + ".png";
    }
    for (const std::string& argument : inputs_.files) {
      if (std::filesystem::equivalent(path, workload_.splitName(argument).second, ignored))
        return invalidArgument("{} is an input: name another place to draw in", path.string());
    }
    draw(found, image);
    HEDDLE_ASSIGN(const std::vector<std::byte> png, files::encodePng(image));
    HEDDLE_TRY(files::writeFile(path, png));
    note("drew '{}' in {}", workload_.outputs[found.outputs.front()].name, path.string());
    return {};
  }

  Status print(const Inputs& inputs, const std::vector<Array>& outputs, const Findings& found,
               const Frame& frame) const {
    if (inputs.isOneOfMany)
      fmt::print("{}{}:\n", taken_.size() > 1 ? "\n" : "", printable(inputs.files.front()));
    printFindings(found, frame);
    if (!found.outputs.empty() && (arguments_.top > 0 || !arguments_.labels.empty())) return {};
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (std::ranges::count(found.outputs, i) == 0)
        HEDDLE_TRY(printSummary(workload_.outputs[i], outputs[i]));
    }
    return {};
  }

  Status describe(const Inputs& inputs, const std::vector<Array>& outputs, const Findings& found,
                  const Frame& frame) {
    Json json = {{"files", inputs.files}};
    describeFindings(found, frame, json);
    json["outputs"] = Json::array();
    for (size_t i = 0; i < outputs.size(); ++i) {
      const bool isMask = found.mask && found.outputs.front() == i;
      HEDDLE_ASSIGN(json["outputs"].emplace_back(),
                    describeOutput(workload_.outputs[i], outputs[i], !isMask));
    }
    runs_.push_back(json.dump(-1, ' ', false, Json::error_handler_t::replace));
    return {};
  }

  const Workload& workload_;
  const InputArguments& inputs_;
  const RunArguments& arguments_;
  OutputReader reader_;
  std::set<std::string> taken_;
  std::vector<std::string> runs_;
};

}  // namespace

Status run(const ModelArguments& model, const InputArguments& inputs,
           const RunArguments& arguments) {
  HEDDLE_ASSIGN(const Workload workload, Workload::open(model));
  HEDDLE_ASSIGN(OutputReader reader, OutputReader::open(workload, arguments));
  Reporter reporter(workload, inputs, arguments, std::move(reader));
  HEDDLE_TRY(forEachRun(workload, inputs, [&](Inputs& next) -> Status {
    // A file's result does not depend on the files before it.
    HEDDLE_TRY(workload.session->resetState());
    // For a single run, code for its very shapes is the quickest to compile.
    const bool isAdmitted = std::ranges::equal(
        workload.inputs, next.arrays,
        [](const Port& input, const Array& array) { return admits(input.declared, array.shape); });
    HEDDLE_TRY(workload.feed(next.arrays, /*specializes=*/!isAdmitted && !next.isOneOfMany));
    HEDDLE_TRY(workload.invoke());
    return workload.isRoot() ? reporter.report(next) : Status();
  }));
  if (workload.isRoot()) reporter.finish();
  return {};
}

}  // namespace heddle::cli
