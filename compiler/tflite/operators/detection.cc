// Non-maximum suppression, and the last step of single-shot detectors.
#include "compiler/operators/base/calls.h"
#include "compiler/operators/quantized/affine.h"
#include "compiler/tflite/operator_table.h"
#include "compiler/tflite/options.h"

namespace heddle::import {

namespace {

constexpr int64_t kCorners = 4;

template <bool kIsSoft>
Status importSuppression(Node& node) {
  const Tensor& boxes = node.input(0);
  HEDDLE_TRY(node.expectRank(0, 2));
  HEDDLE_TRY(node.requireEqual(boxes.dim(1), kCorners, "the numbers of coordinates"));
  HEDDLE_TRY(node.expectType(1, kFloat32));
  HEDDLE_TRY(node.withShape(node.input(1), boxes.dim(0), "the tensor of scores").status());
  HEDDLE_ASSIGN(const Extents most, sizesOf(node, node.input(2), 1));
  Builder& b = node.b;
  llvm::SmallVector<CallInput> inputs = {boxes, node.input(1)};
  for (size_t i = 3; i < node.inputCount(); ++i) {
    HEDDLE_ASSIGN(const Value limit, scalarOf(node, node.input(i), node.input(0)));
    inputs.emplace_back(limit, kFloat32);
  }
  if (!kIsSoft) inputs.emplace_back(zeros(b, {}, b.getF32Type()), kFloat32);
  Values results =
      createCall(b, calls::kSuppressBoxes, inputs, {{kInt32, most}, {kFloat32, most}, {kInt32, {}}})
          .getResults();
  if (!kIsSoft) results.erase(&results[1]);
  return node.setOutputs(results);
}

Result<calls::DetectionOptions> detectionOptions(const flexbuffers::Map& given) {
  calls::DetectionOptions options = {
      .maxDetections = given["max_detections"].AsInt32(),
      .classesPerDetection = given["max_classes_per_detection"].AsInt32(),
      .scoreThreshold = given["nms_score_threshold"].AsFloat(),
      .iouThreshold = given["nms_iou_threshold"].AsFloat(),
      .yScale = given["y_scale"].AsFloat(),
      .xScale = given["x_scale"].AsFloat(),
      .heightScale = given["h_scale"].AsFloat(),
      .widthScale = given["w_scale"].AsFloat()};
  if (given["use_regular_nms"].AsBool()) {
    constexpr int32_t kDefaultPerClass = 100;
    const flexbuffers::Reference perClass = given["detections_per_class"];
    options.detectionsPerClass = perClass.IsNull() ? kDefaultPerClass : perClass.AsInt32();
    if (options.detectionsPerClass < 1) return invalidArgument("detections_per_class is below 1");
  }
  if (options.maxDetections < 0 || options.classesPerDetection < 1 ||
      int64_t{options.maxDetections} * options.classesPerDetection > kMaxDimension) {
    return invalidArgument("it cannot give {} detections of {} classes", options.maxDetections,
                           options.classesPerDetection);
  }
  if (!(options.iouThreshold > 0 && options.iouThreshold <= 1)) {
    return invalidArgument("nms_iou_threshold is {}, outside (0, 1]", options.iouThreshold);
  }
  return options;
}

/// Dequantizing and finding each anchor's best class are most of the work, and stay in kernels.
Status importDetection(Node& node) {
  HEDDLE_ASSIGN(const flexbuffers::Map given, namedOptions(node));
  HEDDLE_ASSIGN(const calls::DetectionOptions options, detectionOptions(given));
  Values reals;
  for (size_t input : {0, 1, 2}) {
    HEDDLE_TRY(node.expectType(input, {kFloat32, kUInt8}));
    HEDDLE_TRY(node.expectRank(input, input == 2 ? 2 : 3));
    HEDDLE_ASSIGN(reals.emplace_back(), dequantize(node, node.input(input)));
  }
  const Expr count = node.input(0).dim(1);
  const Expr coordinates = node.input(0).dim(2);
  const Expr columns = node.input(1).dim(2);
  const int64_t classes = given["num_classes"].AsInt32();
  if (classes < 1) return invalidArgument("num_classes is below 1");
  const Expr background = columns - classes;
  HEDDLE_TRY(node.require(min(background, 1 - background),
                          "the scores must cover num_classes, and at most a background class"));
  HEDDLE_TRY(node.require(coordinates - kCorners, "a box has fewer than 4 coordinates"));
  HEDDLE_ASSIGN(const Value codes,
                node.withShape(reals[0], {1, count, coordinates}, "the tensor of boxes"));
  HEDDLE_ASSIGN(const Value allScores,
                node.withShape(reals[1], {1, count, columns}, "the tensor of scores"));
  HEDDLE_TRY(node.require(node.input(2).dim(0) - count, "there are fewer anchors than boxes"));
  HEDDLE_TRY(node.requireEqual(node.input(2).dim(1), kCorners, "the numbers of coordinates"));

  Builder& b = node.b;
  const Value scores = b.sliceAxis(withoutAxis(b, allScores, 0), 1, background, classes);
  const Expr rows = int64_t{options.maxDetections} * options.classesPerDetection;
  return node.setOutputs(
      createCall(b, calls::kDetectObjects,
                 {{b.sliceAxis(withoutAxis(b, codes, 0), 1, 0, kCorners), kFloat32},
                  {scores, kFloat32},
                  {b.sliceAxis(reals[2], 0, 0, count), kFloat32},
                  {b.reduce(scores, Combiner::Max, {1}), kFloat32}},
                 {{kFloat32, {1, rows, kCorners}},
                  {kFloat32, {1, rows}},
                  {kFloat32, {1, rows}},
                  {kFloat32, {1}}},
                 stored(options))
          .getResults());
}

// clang-format off
constexpr OperatorRow kRows[] = {
    {"NON_MAX_SUPPRESSION_V4", 1, importSuppression<false>, 5, kFloat32, 2},
    {"NON_MAX_SUPPRESSION_V5", 1, importSuppression<true>, 6, kFloat32, 3},
    {"TFLite_Detection_PostProcess", 1, importDetection, 3, {kFloat32, kUInt8}, 4, 0,
     "Rows past the last detection are zeros."},
};
// clang-format on

}  // namespace

OperatorRows detectionOperators() { return kRows; }

}  // namespace heddle::import
