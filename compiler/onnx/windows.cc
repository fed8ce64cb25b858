#include "compiler/onnx/windows.h"

namespace heddle::onnx {

Value channelsLast(Builder& b, Value x) { return moveAxis(b, x, 1, rankOf(x) - 1); }
Value channelsFirst(Builder& b, Value x) { return moveAxis(b, x, rankOf(x) - 1, 1); }

Result<Window> windowOf(Node& node, Integers taps) {
  const size_t count = taps.size();
  const auto listed = [&](std::string_view name, size_t size, int64_t absent) {
    const Integers given = node.integers(name);
    return given.empty() ? Integers(size, absent) : given;
  };
  Window window = {std::move(taps), listed("strides", count, 1), listed("dilations", count, 1)};
  const Integers pads = listed("pads", 2 * count, 0);
  if (window.strides.size() != count || window.dilations.size() != count ||
      pads.size() != 2 * count)
    return invalidArgument("its strides, dilations and pads must be for {} axes", count);
  const auto isWithin = [](const Integers& numbers, int64_t least) {
    return llvm::all_of(numbers, [&](int64_t x) { return x >= least && x <= kMaxDimension; });
  };
  if (!isWithin(window.taps, 1) || !isWithin(window.strides, 1) || !isWithin(window.dilations, 1) ||
      !isWithin(pads, 0)) {
    return invalidArgument("a size, stride, dilation or pad of its window is out of range");
  }
  window.before.assign(pads.begin(), pads.begin() + count);
  window.after.assign(pads.begin() + count, pads.end());
  return window;
}

Result<Placement> placeWindow(Node& node, Integers taps, const Extents& shape) {
  enum AutoPad : uint8_t { kNotSet, kValid, kSameUpper, kSameLower };
  if (taps.size() + 2 != shape.size()) return invalidArgument("its window has the wrong rank");
  HEDDLE_ASSIGN(Window window, windowOf(node, std::move(taps)));
  HEDDLE_ASSIGN(const int rule,
                node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}));
  if (rule == kValid) window.before = window.after = {};
  if (rule >= kSameUpper) window.padding = Padding::kSame;
  HEDDLE_ASSIGN(Placement placement, node.place(window, shape));
  if (rule == kSameLower) std::swap(placement.low, placement.high);
  return placement;
}

}  // namespace heddle::onnx
