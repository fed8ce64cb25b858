#include "tools/heddle/findings.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "tools/files/codecs/zip.h"
#include "tools/files/labels.h"
#include "tools/files/text.h"

namespace heddle::cli {
namespace {

using files::Array;
using files::BoxFormat;

constexpr size_t kDefaultTop = 5;
constexpr double kDefaultThreshold = 0.3;

bool hasValues(const Array& array) {
  return array.size() != 0 && (files::isFloat(array.type) || files::isInteger(array.type) ||
                               array.type == ElementType::kBool);
}

/// For sorting the best first, and NaN last.
std::pair<double, int64_t> rankOf(const Class& what) {
  return {std::isnan(what.score) ? HUGE_VAL : -what.score, what.index};
}

/// A class that is stored as a number of any type; -1 for one that is none.
int64_t indexFrom(double value) {
  return value >= 0 && value < INT32_MAX ? std::lround(value) : -1;
}

std::string lowered(std::string text) {
  for (char& letter : text) letter = std::tolower(static_cast<unsigned char>(letter));
  return text;
}

}  // namespace

Result<OutputReader> OutputReader::open(const Workload& workload, const RunArguments& arguments) {
  OutputReader self(workload, arguments);
  self.metadata_.resize(workload.outputs.size());
  if (const std::optional<Bytes> bytes = workload.model->metadata(files::kMetadataName)) {
    const size_t subgraph = workload.model->reflection().entries[workload.entry].subgraph;
    for (size_t i = 0; i < self.metadata_.size(); ++i) {
      const Result<files::OutputMetadata> found = files::decodeOutputMetadata(*bytes, subgraph, i);
      if (found.ok()) self.metadata_[i] = *found;
      if (!found.ok() && i == 0) note("{}, so its labels are not read", found.status().message());
    }
  }
  // Converters reorder a detector's outputs, so the graph knows better than the metadata.
  self.detector_ = self.detectorInGraph();
  if (!self.detector_) self.detector_ = self.detectorInMetadata();
  HEDDLE_TRY(self.readLabels());
  return self;
}

std::optional<OutputReader::Detector> OutputReader::detectorInGraph() const {
  const loader::Model& model = *workload_.model;
  const SubgraphInfo& graph =
      model.subgraphs()[model.reflection().entries[workload_.entry].subgraph];
  for (const OperatorInfo& op : graph.operators) {
    if (op.name != "TFLite_Detection_PostProcess" || op.inputs.size() < 2 || op.inputs[1] < 0)
      continue;
    std::vector<size_t> positions;
    for (const int32_t tensor : op.outputs) {
      const auto port = std::ranges::find(workload_.outputs, tensor,
                                          [](const Port& x) { return x.declared.index; });
      if (port != workload_.outputs.end()) positions.push_back(port - workload_.outputs.begin());
    }
    if (positions.size() != 4 || std::cmp_greater_equal(op.inputs[1], graph.tensors.size()))
      continue;
    const Shape& scores = graph.tensors[op.inputs[1]].shape;
    return Detector{positions[0],
                    positions[1],
                    positions[2],
                    positions[3],
                    {.places = {1, 0, 3, 2}},
                    scores.empty() ? 0 : static_cast<size_t>(scores.back())};
  }
  return std::nullopt;
}

std::optional<OutputReader::Detector> OutputReader::detectorInMetadata() const {
  std::optional<size_t> boxes, classes, scores, count;
  for (size_t i = 0; i < metadata_.size(); ++i) {
    const std::string name = lowered(metadata_[i].name);
    const auto has = [&](const char* word) { return name.find(word) != std::string::npos; };
    if (metadata_[i].boxes) {
      boxes = i;
    } else if (has("num") || has("count")) {
      count = i;
    } else if (has("score")) {
      scores = i;
    } else if (has("class") || has("categor") || !metadata_[i].labelFile.empty()) {
      classes = i;
    }
  }
  if (!boxes || !classes || !scores) return std::nullopt;
  return Detector{*boxes, *classes, *scores, count, metadata_[*boxes].boxes.value_or(BoxFormat())};
}

Status OutputReader::readLabels() {
  const auto described = std::ranges::find_if(
      metadata_, [](const files::OutputMetadata& x) { return !x.labelFile.empty(); });
  if (described != metadata_.end()) labelled_ = described - metadata_.begin();
  if (const std::string& path = arguments_.labels; !path.empty()) {
    HEDDLE_ASSIGN(const MappedFile file, MappedFile::open(path));
    Result<std::vector<std::string>> lines = files::decodeLines(file.bytes());
    HEDDLE_TRY(lines.status().within(path));
    lines_ = *std::move(lines);
    return {};
  }
  if (described == metadata_.end()) return {};
  const auto packed = [&]() -> Result<std::vector<std::string>> {
    if (workload_.model->isModule()) return invalidArgument("a module does not hold it");
    HEDDLE_ASSIGN(const auto members,
                  files::decodeZip(workload_.model->bytes(), described->labelFile));
    if (members.empty()) return invalidArgument("the model does not hold it");
    return files::decodeLines(members.front().second);
  }();
  if (packed.ok()) {
    lines_ = *packed;
  } else {
    note("the metadata names the labels {}, but {}: --labels gives them", described->labelFile,
         packed.status().message());
  }
  return {};
}

void OutputReader::fitLabels(size_t classes) {
  if (!lines_ || std::exchange(fittedTo_, classes) == classes) return;
  Result<std::vector<std::string>> parsed = files::parseLabels(*lines_, classes);
  if (detector_) {
    // Its numbers do not count the background, but a user's file may have a line for that.
    if (auto without = files::parseLabels(*lines_, classes - 1); without.ok()) {
      parsed = std::move(without);
    } else if (parsed.ok() && !arguments_.labels.empty()) {
      const std::string first = lowered(parsed->front());
      if (first == "???" || first.find("background") != std::string::npos)
        parsed->erase(parsed->begin());
    }
  }
  labels_ = parsed.ok() ? *parsed : std::vector<std::string>();
  if (parsed.ok()) return;
  note("{}, so no names are shown: give each class a line, or start lines with their numbers",
       parsed.status().message());
}

Class OutputReader::classOf(int64_t index, double score) const {
  return {index, index >= 0 && index < std::ssize(labels_) ? labels_[index] : "", score};
}

double OutputReader::threshold(size_t output, double fallback) const {
  // Whoever asks for the best few wants that many.
  if (arguments_.top > 0) return arguments_.threshold.value_or(-HUGE_VAL);
  return arguments_.threshold.value_or(metadata_[output].threshold.value_or(fallback));
}

Result<Findings> OutputReader::read(const Inputs& inputs, const std::vector<Array>& outputs) {
  if (outputs.empty()) return Findings();
  if (auto boxes = boxesIn(inputs, outputs); boxes && detector_) {
    Findings found = {.outputs = {detector_->boxes, detector_->classes, detector_->scores},
                      .boxes = std::move(boxes)};
    if (detector_->count) found.outputs.push_back(*detector_->count);
    return found;
  }
  const bool isAsked = arguments_.top > 0 || !arguments_.labels.empty() || arguments_.threshold;
  const bool hasClasses =
      !metadata_[labelled_].labelFile.empty() &&
      std::ranges::none_of(metadata_, [](const auto& x) { return x.boxes.has_value(); });
  const bool draws = !arguments_.draw.empty();
  for (size_t i = 0; draws && !hasClasses && i < outputs.size(); ++i) {
    if (auto points = keyPointsIn(inputs, i, outputs[i]))
      return Findings{.outputs = {i}, .keyPoints = std::move(points)};
  }
  if (!isAsked && !hasClasses && !draws) return Findings();
  if (auto mask = maskIn(inputs, outputs[labelled_]))
    return Findings{.outputs = {labelled_}, .mask = std::move(mask)};
  if (!isAsked && !(hasClasses && hasValues(outputs[labelled_]))) return Findings();
  HEDDLE_ASSIGN(auto rankings, rankingsIn(outputs[labelled_]));
  return Findings{.outputs = {labelled_}, .rankings = std::move(rankings)};
}

std::optional<std::vector<Box>> OutputReader::boxesIn(const Inputs& inputs,
                                                      const std::vector<Array>& outputs) {
  if (!detector_) return std::nullopt;
  const Detector& at = *detector_;
  const auto value = [&](size_t output, size_t i) {
    return workload_.outputs[output].real(outputs[output], i);
  };
  size_t count = outputs[at.scores].size();
  if (outputs[at.boxes].size() != 4 * count || outputs[at.classes].size() != count ||
      (at.count && outputs[*at.count].size() != 1) ||
      (at.format.isInPixels && inputs.image.empty())) {
    return std::nullopt;
  }
  if (at.count) count = std::clamp<int64_t>(indexFrom(value(*at.count, 0)), 0, count);
  if (lines_) fitLabels(at.classCount > 0 ? at.classCount : lines_->size() + 1);
  std::vector<Box> boxes;
  for (size_t i = 0; i < count; ++i) {
    std::array<double, 4> sides{};
    for (size_t side = 0; side < 4; ++side) {
      sides[side] = value(at.boxes, 4 * i + at.format.places[side]);
      if (at.format.isInPixels) sides[side] /= side % 2 == 0 ? inputs.width : inputs.height;
    }
    for (size_t axis = 0; axis < 2 && at.format.kind != BoxFormat::kBoundaries; ++axis) {
      if (at.format.kind == BoxFormat::kCentre) sides[axis] -= sides[axis + 2] / 2;
      sides[axis + 2] += sides[axis];
    }
    const Class what = classOf(indexFrom(value(at.classes, i)), value(at.scores, i));
    if (what.score >= threshold(at.scores, kDefaultThreshold))
      boxes.push_back({what, sides[0], sides[1], sides[2], sides[3]});
  }
  std::ranges::sort(boxes, {}, [](const Box& box) { return rankOf(box.what); });
  if (arguments_.top > 0 && std::ssize(boxes) > arguments_.top) boxes.resize(arguments_.top);
  return boxes;
}

std::optional<Mask> OutputReader::maskIn(const Inputs& inputs, const Array& array) {
  if (inputs.image.empty() || !hasValues(array)) return std::nullopt;
  Shape shape = array.shape;
  if (shape.size() == 2) shape.insert(shape.begin(), 1);
  if (shape.size() == 3 && shape[0] == 1) shape.push_back(1);
  if (shape.size() != 4 || shape[0] != 1) return std::nullopt;
  // It has the image's proportions, but for the rounding of a stride, and at least 1/32 of its
  // size.
  const auto isPlane = [&](int64_t height, int64_t width) {
    return std::min(height, width) > 1 && 32 * height >= inputs.height && height <= inputs.height &&
           std::abs(height * inputs.width - width * inputs.height) <
               std::max(inputs.height, inputs.width);
  };
  const bool isPlanar =
      isPlane(shape[2], shape[3]) && (!isPlane(shape[1], shape[2]) || shape[3] > shape[1]);
  if (!isPlanar && !isPlane(shape[1], shape[2])) return std::nullopt;
  Mask mask = {shape[isPlanar ? 2 : 1], shape[isPlanar ? 3 : 2]};
  const int64_t pixels = mask.height * mask.width;
  const int64_t channels = shape[isPlanar ? 1 : 3];
  const Port& port = workload_.outputs[labelled_];
  const bool holdsClasses = channels == 1 && !files::isFloat(array.type) && !port.isQuantized();
  // One channel of scores is the foreground's probability, or else its logit.
  double middle = 0.5;
  for (int64_t i = 0; channels == 1 && i < pixels; ++i) {
    if (port.real(array, i) < 0) middle = 0;
  }
  std::map<int64_t, int64_t> areas;
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    const auto score = [&](int64_t channel) {
      return port.real(array, isPlanar ? channel * pixels + pixel : pixel * channels + channel);
    };
    int64_t best = 0;
    if (channels == 1)
      best = holdsClasses ? indexFrom(score(0)) : score(0) > arguments_.threshold.value_or(middle);
    for (int64_t channel = 1; channel < channels; ++channel) {
      if (score(channel) > score(best)) best = channel;
    }
    ++areas[mask.classes.emplace_back(best)];
  }
  // A single label is the foreground's.
  if (channels == 1 && !holdsClasses && lines_ && lines_->size() == 1)
    lines_->emplace(lines_->begin());
  if (lines_) fitLabels(holdsClasses ? lines_->size() : std::max<int64_t>(channels, 2));
  for (const auto& [index, area] : areas)
    mask.shares.push_back(classOf(index, 1.0 * area / pixels));
  std::ranges::sort(mask.shares, {}, rankOf);
  if (arguments_.top > 0 && std::ssize(mask.shares) > arguments_.top)
    mask.shares.resize(arguments_.top);
  return mask;
}

/// No metadata describes key points. There are two customs: rows of y, x and a score, all from 0
/// to 1; and x, y and a depth in pixels, in rows or one after another.
std::optional<std::vector<KeyPoint>> OutputReader::keyPointsIn(const Inputs& inputs, size_t output,
                                                               const Array& array) const {
  constexpr size_t kFewest = 4;
  const size_t count = array.size() / 3;
  if (inputs.image.empty() || !hasValues(array) || array.size() % 3 != 0 || count < kFewest) {
    return std::nullopt;
  }
  const bool isFlat = std::cmp_equal(array.shape.back(), array.size());
  const bool hasRows = array.shape.back() == 3 && std::cmp_equal(array.shape.end()[-2], count);
  if (!isFlat && !hasRows) return std::nullopt;
  const Port& port = workload_.outputs[output];
  const auto value = [&](size_t point, size_t i) { return port.real(array, 3 * point + i); };
  size_t fractions = 0;
  size_t inside = 0;
  for (size_t i = 0; i < count; ++i) {
    const auto [least, most] = std::minmax({value(i, 0), value(i, 1), value(i, 2)});
    fractions += least >= -0.5 && most <= 1.5;
    inside += std::min(value(i, 0), value(i, 1)) > 1 && value(i, 0) <= inputs.width &&
              value(i, 1) <= inputs.height;
  }
  const bool isScored = hasRows && fractions == count;
  if (!isScored && 4 * inside < 3 * count) return std::nullopt;
  std::vector<KeyPoint> points;
  for (size_t i = 0; i < count; ++i) {
    const int64_t index = i;
    if (!isScored) {
      points.push_back({index, value(i, 0) / inputs.width, value(i, 1) / inputs.height});
    } else if (value(i, 2) >= threshold(output, kDefaultThreshold)) {
      points.push_back({index, value(i, 1), value(i, 0), value(i, 2)});
    }
  }
  return points;
}

Result<std::vector<std::vector<Class>>> OutputReader::rankingsIn(const Array& array) {
  if (!hasValues(array)) {
    return invalidArgument("--top needs scores, but the first output is {}",
                           files::describe(array.type, array.shape));
  }
  // The classes lie along the last axis, but for trailing ones, as in [1, 1000, 1, 1].
  size_t classes = 1;
  for (const int64_t size : array.shape) classes = size > 1 ? size : classes;
  fitLabels(classes);
  std::vector<std::vector<Class>> rankings;
  const double least = threshold(labelled_, -HUGE_VAL);
  for (size_t row = 0; row < array.size(); row += classes) {
    std::vector<Class> ranking;
    for (size_t i = 0; i < classes; ++i) {
      const double score = workload_.outputs[labelled_].real(array, row + i);
      if (!(score < least)) ranking.push_back(classOf(i, score));
    }
    std::ranges::sort(ranking, {}, rankOf);
    const size_t top = arguments_.top > 0 ? arguments_.top : kDefaultTop;
    rankings.emplace_back(ranking.begin(), ranking.begin() + std::min(top, ranking.size()));
  }
  return rankings;
}

}  // namespace heddle::cli
