// Non-maximum suppression, alone and as the last step of a single-shot detector.
#include <algorithm>
#include <cmath>

#include "runtime/calls/call_table.h"

namespace heddle::runtime {
namespace {

struct Box {
  float top, left, bottom, right;

  float area() const { return (bottom - top) * (right - left); }
  Box upright() const {
    return {std::min(top, bottom), std::min(left, right), std::max(top, bottom),
            std::max(left, right)};
  }
};

float intersectionOverUnion(const Box& a, const Box& b) {
  if (a.area() <= 0 || b.area() <= 0) return 0;
  const float shared = std::max(std::min(a.bottom, b.bottom) - std::max(a.top, b.top), 0.0F) *
                       std::max(std::min(a.right, b.right) - std::max(a.left, b.left), 0.0F);
  return shared / (a.area() + b.area() - shared);
}

/// With a sigma above 0, an overlap lowers a box's score, and the box then waits its turn again.
class SuppressBoxes final : public ExternalCall {
 public:
  Status invoke(CallFrame& frame) override {
    const std::span<const Box> boxes = frame.inputs()[0].as<Box>();
    const std::span<const float> scores = frame.inputs()[1].as<float>();
    const float iouLimit = frame.inputs()[2].as<float>()[0];
    const float scoreLimit = frame.inputs()[3].as<float>()[0];
    const float sigma = frame.inputs()[4].as<float>()[0];
    if (sigma < 0) return invalidArgument("sigma is {}, but must not be negative", sigma);
    HEDDLE_ASSIGN(const std::span<int32_t> kept, fixedOutput<int32_t>(frame, 0));
    HEDDLE_ASSIGN(const std::span<float> keptScores, fixedOutput<float>(frame, 1));
    HEDDLE_ASSIGN(const std::span<int32_t> keptCount, fixedOutput<int32_t>(frame, 2));
    std::ranges::fill(kept, 0);
    std::ranges::fill(keptScores, 0);

    heap_.clear();
    const auto offer = [&](const Candidate& candidate) {
      if (!(candidate.score > scoreLimit)) return;
      heap_.push_back(candidate);
      std::ranges::push_heap(heap_, {}, &Candidate::score);
    };
    for (size_t i = 0; i < scores.size(); ++i) offer({static_cast<int32_t>(i), scores[i]});

    const size_t most = std::min(kept.size(), heap_.size());
    size_t count = 0;
    while (count < most && !heap_.empty()) {
      std::ranges::pop_heap(heap_, {}, &Candidate::score);
      const Candidate best = heap_.back();
      heap_.pop_back();
      float score = best.score;
      for (size_t i = count; i > best.comparedWith && score > scoreLimit; --i) {
        const float iou =
            intersectionOverUnion(boxes[best.box].upright(), boxes[kept[i - 1]].upright());
        if (sigma > 0) score *= std::exp(-0.5F / sigma * iou * iou);
        if (iou >= iouLimit) score = -INFINITY;
      }
      // The reference kernel offers a kept box again, so one that does not suppress itself repeats.
      offer({best.box, score, count});
      if (score != best.score) continue;
      kept[count] = best.box;
      keptScores[count++] = score;
    }
    keptCount[0] = static_cast<int32_t>(count);
    return {};
  }

 private:
  struct Candidate {
    int32_t box;
    float score;
    size_t comparedWith = 0;  ///< How many of the kept boxes.
  };

  std::vector<Candidate> heap_;
};

/// Suppresses each class of each image on its own.
class SelectBoxes final : public ExternalCall {
 public:
  Status invoke(CallFrame& frame) override {
    const TensorView& scores = frame.inputs()[1];
    const int64_t classes = scores.shape[1], count = scores.shape[2];
    most_ = frame.inputs()[2].as<int64_t>()[0];
    iouLimit_ = frame.inputs()[3].as<float>()[0];
    scoreLimit_ = frame.inputs()[4].as<float>()[0];
    std::vector<int64_t> rows;
    for (int64_t list = 0; list < scores.shape[0] * classes; ++list) {
      const int64_t image = list / classes;
      for (const int64_t box : select(frame.inputs()[0].as<Box>().subspan(image * count, count),
                                      scores.as<float>().subspan(list * count, count))) {
        rows.insert(rows.end(), {image, list % classes, box});
      }
    }
    HEDDLE_ASSIGN(const TensorView result, frame.allocateOutput(0, Shape{std::ssize(rows) / 3, 3}));
    std::ranges::copy(rows, result.as<int64_t>().begin());
    return {};
  }

 private:
  std::vector<int64_t> select(std::span<const Box> boxes, std::span<const float> scores) const {
    std::vector<int64_t> order, kept;
    for (int64_t i = 0; i < std::ssize(scores); ++i) {
      if (scores[i] > scoreLimit_) order.push_back(i);
    }
    std::ranges::sort(order, {}, [&](int64_t i) { return std::pair(-scores[i], i); });
    for (const int64_t box : order) {
      if (std::ssize(kept) >= most_) break;
      const auto covers = [&](int64_t better) {
        return intersectionOverUnion(boxes[box].upright(), boxes[better].upright()) > iouLimit_;
      };
      if (std::ranges::none_of(kept, covers)) kept.push_back(box);
    }
    return kept;
  }

  int64_t most_ = 0;
  float iouLimit_ = 0;
  float scoreLimit_ = 0;
};

/// Few candidates are ever looked at, so they come off a heap and only then are decoded.
class DetectObjects final : public ExternalCall {
 public:
  explicit DetectObjects(const calls::DetectionOptions& options) : options_(options) {}

  Status invoke(CallFrame& frame) override {
    encodings_ = frame.inputs()[0].as<Centered>();
    scores_ = frame.inputs()[1].as<float>();
    classCount_ = frame.inputs()[1].shape[1];
    anchors_ = frame.inputs()[2].as<Centered>();
    const std::span<const float> bestScores = frame.inputs()[3].as<float>();
    HEDDLE_ASSIGN(outBoxes_, fixedOutput<Box>(frame, 0));
    HEDDLE_ASSIGN(outClasses_, fixedOutput<float>(frame, 1));
    HEDDLE_ASSIGN(outScores_, fixedOutput<float>(frame, 2));
    HEDDLE_ASSIGN(const std::span<float> count, fixedOutput<float>(frame, 3));
    std::ranges::fill(outBoxes_, Box{});
    std::ranges::fill(outClasses_, 0);
    std::ranges::fill(outScores_, 0);

    kept_.clear();
    if (options_.detectionsPerClass > 0) {
      detectEachClass();
    } else {
      detectAcrossClasses(bestScores);
    }
    count[0] = static_cast<float>(kept_.size());
    return {};
  }

 private:
  struct Centered {
    float y, x, height, width;
  };
  struct Ranked {
    float score;
    int64_t index;

    /// Ties go to the earlier one.
    bool beats(const Ranked& other) const {
      return score != other.score ? score > other.score : index < other.index;
    }
  };
  struct Detection {
    Ranked rank;  ///< Indexed by the order in which it was kept.
    int64_t anchor;
    int64_t label;
    Box box;
  };

  Box decode(int64_t index) const {
    const Centered& code = encodings_[index];
    const Centered& anchor = anchors_[index];
    const auto centre = [](double shift, double scale, double size, double middle) {
      return static_cast<float>(shift / scale * size + middle);
    };
    const auto half = [](double logarithm, double scale, double size) {
      return static_cast<float>(0.5 * std::exp(logarithm / scale) * size);
    };
    const float y = centre(code.y, options_.yScale, anchor.height, anchor.y);
    const float x = centre(code.x, options_.xScale, anchor.width, anchor.x);
    const float halfHeight = half(code.height, options_.heightScale, anchor.height);
    const float halfWidth = half(code.width, options_.widthScale, anchor.width);
    return {y - halfHeight, x - halfWidth, y + halfHeight, x + halfWidth};
  }

  /// Keeps up to `most` more boxes, judged by every `stride`th score from position `label` on.
  void suppress(std::span<const float> scores, int64_t label, int64_t stride, size_t most) {
    ranked_.clear();
    for (int64_t anchor = 0; anchor < std::ssize(anchors_); ++anchor) {
      const float score = scores[anchor * stride + label];
      if (score >= options_.scoreThreshold) ranked_.push_back({score, anchor});
    }
    const auto losesTo = [](const Ranked& a, const Ranked& b) { return b.beats(a); };
    std::ranges::make_heap(ranked_, losesTo);
    for (const size_t first = kept_.size(); kept_.size() - first < most && !ranked_.empty();
         ranked_.pop_back()) {
      std::ranges::pop_heap(ranked_, losesTo);
      const auto [score, anchor] = ranked_.back();
      const Box box = decode(anchor);
      const auto hides = [&](const Detection& other) {
        return intersectionOverUnion(other.box, box) > options_.iouThreshold;
      };
      if (std::ranges::none_of(std::span(kept_).subspan(first), hides)) {
        kept_.push_back({{score, std::ssize(kept_)}, anchor, label, box});
      }
    }
  }

  void detectEachClass() {
    for (int64_t label = 0; label < classCount_; ++label) {
      suppress(scores_, label, classCount_,
               std::min(options_.detectionsPerClass, options_.maxDetections));
    }
    std::ranges::sort(kept_, &Ranked::beats, &Detection::rank);
    kept_.resize(std::min<size_t>(kept_.size(), options_.maxDetections));
    for (size_t i = 0; i < kept_.size(); ++i) {
      report(i, kept_[i].box, {kept_[i].rank.score, kept_[i].label});
    }
  }

  void detectAcrossClasses(std::span<const float> bestScores) {
    suppress(bestScores, 0, 1, options_.maxDetections);
    const int64_t shown = std::min<int64_t>(options_.classesPerDetection, classCount_);
    for (size_t i = 0; i < kept_.size(); ++i) {
      ranked_.clear();
      for (int64_t label = 0; label < classCount_; ++label) {
        ranked_.push_back({scores_[kept_[i].anchor * classCount_ + label], label});
      }
      std::ranges::partial_sort(ranked_, ranked_.begin() + shown, &Ranked::beats);
      for (int64_t k = 0; k < shown; ++k) {
        report(i * options_.classesPerDetection + k, kept_[i].box, ranked_[k]);
      }
    }
  }

  void report(size_t position, const Box& box, const Ranked& label) {
    outBoxes_[position] = box;
    outClasses_[position] = static_cast<float>(label.index);
    outScores_[position] = label.score;
  }

  calls::DetectionOptions options_;
  std::span<const Centered> encodings_;
  std::span<const Centered> anchors_;
  std::span<const float> scores_;
  int64_t classCount_ = 0;
  std::span<Box> outBoxes_;
  std::span<float> outClasses_;
  std::span<float> outScores_;
  std::vector<Ranked> ranked_;
  std::vector<Detection> kept_;
};

constexpr CallRow kBoxesRows[] = {
    {calls::kSelectBoxes, 5, 1, makeCall<SelectBoxes>},
    {calls::kSuppressBoxes, 5, 3, makeCall<SuppressBoxes>},
    {calls::kDetectObjects, 4, 4, makeCall<DetectObjects, calls::DetectionOptions>},
};

}  // namespace

std::span<const CallRow> boxCalls() { return kBoxesRows; }

}  // namespace heddle::runtime
