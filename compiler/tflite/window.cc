#include "compiler/tflite/window.h"

namespace heddle::import {

Result<Placement> Placement::of(Node& node, const Window& window, const Extents& input) {
  if (window.padding > schema::Padding::MAX || window.padding < schema::Padding::MIN) {
    return invalidArgument("its padding mode is unknown");
  }
  Placement placement{Extents(input.size()), Extents(input.size()), input};
  Shape padded;
  for (auto [i, taps, stride, dilation] :
       llvm::enumerate(window.taps, window.strides, window.dilations)) {
    const int64_t reach = (taps - 1) * dilation + 1;
    if (taps < 1 || stride < 1 || dilation < 1 || reach > kMaxDimension) {
      return invalidArgument("its window has size {}, stride {} and dilation {}", taps, stride,
                             dilation);
    }
    const Expr& extent = input[i + 1];
    Expr& count = placement.output[i + 1];
    if (window.padding == schema::Padding::VALID) {
      HEDDLE_TRY(node.require(extent + (extent.isConstant() ? 2 * stride - 1 : stride) - reach,
                              fmt::format("a window of {} does not fit in {}", reach, extent)));
      count = graph::windowCount(extent, taps, stride, dilation);
      continue;
    }
    count = ceilDiv(extent, stride);
    Expr total = (count - 1) * stride + reach - extent;
    if (reach < stride) total = max(total, 0);
    placement.low[i + 1] = floorDiv(total, 2);
    placement.high[i + 1] = total - placement.low[i + 1];
    padded.push_back((extent + total).asConstant().value_or(reach));
  }
  HEDDLE_TRY(tflite::checkShape(padded).within("the padded input"));
  return placement;
}

bool Placement::isPadded() const {
  return llvm::any_of(high, [](const Expr& size) { return size != 0; });
}

Value Placement::respell(Builder& b, Value result) const {
  Extents shape = shapeOf(result);
  std::copy(output.begin() + 1, output.end() - 1, shape.begin() + 1);
  return b.reshape(result, shape);
}

}  // namespace heddle::import
