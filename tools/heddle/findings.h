// What a model's outputs mean: classes, boxes, a mask or key points.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/files/codecs/tflite_metadata.h"
#include "tools/heddle/inputs.h"

namespace heddle::cli {

struct Class {
  int64_t index = 0;
  std::string label;  ///< May be empty.
  double score = 0;
};

// Places are fractions of the image's width and height.
struct Box {
  Class what;
  double left = 0, top = 0, right = 0, bottom = 0;
};

struct KeyPoint {
  int64_t index = 0;
  double x = 0, y = 0;
  std::optional<double> score;
};

struct Mask {
  int64_t height = 0, width = 0;
  std::vector<int64_t> classes;  ///< Of each pixel.
  std::vector<Class> shares;     ///< The score is the share of the pixels. The largest comes first.
};

/// Has at most one kind.
struct Findings {
  std::vector<size_t> outputs;  ///< The positions of those that it tells of.
  std::vector<std::vector<Class>> rankings;
  std::optional<std::vector<Box>> boxes;
  std::optional<Mask> mask;
  std::optional<std::vector<KeyPoint>> keyPoints;
};

/// Goes by the model's metadata and operators, and by the outputs' shapes only where the user has
/// asked for classes or a drawing.
class OutputReader {
 public:
  static Result<OutputReader> open(const Workload& workload, const RunArguments& arguments);

  Result<Findings> read(const Inputs& inputs, const std::vector<files::Array>& outputs);

 private:
  /// The positions of a detector's outputs.
  struct Detector {
    size_t boxes = 0, classes = 0, scores = 0;
    std::optional<size_t> count;
    files::BoxFormat format;
    size_t classCount = 0;  ///< With the background, if the graph says.
  };

  OutputReader(const Workload& workload, const RunArguments& arguments)
      : workload_(workload), arguments_(arguments) {}

  std::optional<Detector> detectorInGraph() const;
  std::optional<Detector> detectorInMetadata() const;
  Status readLabels();
  /// One for each class, if there are labels that fit.
  void fitLabels(size_t classes);
  Class classOf(int64_t index, double score) const;
  double threshold(size_t output, double fallback) const;

  std::optional<std::vector<Box>> boxesIn(const Inputs& inputs,
                                          const std::vector<files::Array>& outputs);
  std::optional<Mask> maskIn(const Inputs& inputs, const files::Array& array);
  std::optional<std::vector<KeyPoint>> keyPointsIn(const Inputs& inputs, size_t output,
                                                   const files::Array& array) const;
  Result<std::vector<std::vector<Class>>> rankingsIn(const files::Array& array);

  const Workload& workload_;
  const RunArguments& arguments_;
  std::vector<files::OutputMetadata> metadata_;  ///< For each output.
  std::optional<Detector> detector_;
  size_t labelled_ = 0;  ///< The output that has the classes.
  std::optional<std::vector<std::string>> lines_;
  std::optional<size_t> fittedTo_;
  std::vector<std::string> labels_;
};

}  // namespace heddle::cli
