// The windows of convolutions and pools, whose tensors have their channels first.
#pragma once

#include "compiler/onnx/node.h"

namespace heddle::onnx {

Value channelsLast(Builder& b, Value x);
Value channelsFirst(Builder& b, Value x);

/// The attributes strides, dilations and pads, for a window of these taps.
Result<Window> windowOf(Node& node, Integers taps);
/// Applies auto_pad too. `shape` has its channels last.
Result<Placement> placeWindow(Node& node, Integers taps, const Extents& shape);

/// AveragePool with the node's attributes, and GlobalAveragePool.
Result<Value> averageOver(Node& node, Value input);
Value spatialMean(Builder& b, Value input);

}  // namespace heddle::onnx
