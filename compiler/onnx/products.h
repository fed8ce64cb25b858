// Matrix products and convolutions, for the operators that hold one.
#pragma once

#include "compiler/onnx/node.h"

namespace heddle::onnx {

/// NumPy's matmul, of any rank from 1.
Result<Value> multiplyMatrices(Node& node, Value left, Value right, mlir::Type accumulator);
/// Of [N, C, spatial...] with [F, C / groups, taps...], as the node's attributes say.
Result<Value> convolveChannelsFirst(Node& node, Value input, Value filter, mlir::Type accumulator);

/// Three inputs in a row, or wherever `scale` and `zeroPoint` say; either may be omitted. Those
/// that are lists lie along `axis`.
Result<Quantized> quantizedInput(Node& node, size_t codes, size_t scale, size_t zeroPoint,
                                 int64_t axis);
/// The `i32` sums of the products of codes less their zero points.
Result<Value> multiplyCodes(Node& node, const Quantized& left, const Quantized& right);
Result<Value> convolveCodes(Node& node, const Quantized& input, const Quantized& filter);
/// `f32` sums, if both are bytes whose scales can wait until after the sum; and otherwise null.
Result<Value> multiplyScaled(Node& node, const Quantized& left, const Quantized& right);
Result<Value> convolveScaled(Node& node, const Quantized& input, const Quantized& filter);
/// `f32` sums, made in integers if they can be.
Result<Value> multiplyQuantized(Node& node, const Quantized& left, const Quantized& right);

Value dequantized(Builder& b, const Quantized& numbers);
/// As DynamicQuantizeLinear does.
Quantized quantizeByRange(Builder& b, Value real);

/// Gemm's sum of a product and its optional input `addend`, with the attributes alpha and beta.
Result<Value> finishGemm(Node& node, Value product, size_t addend);
/// Swaps the last two axes if the attribute says so.
Item transposedIf(Node& node, Item matrix, std::string_view attribute);

}  // namespace heddle::onnx
