// What convolutions and matrix products share: the numeric schemes, the bias and the activation.
#pragma once

#include "compiler/tflite/activation.h"

namespace heddle::import {

/// A float tensor, quantized on the fly as LiteRT's dynamic-range kernels do it.
struct DynamicallyQuantized {
  Value steps;  ///< `i16`, less the zero point.
  Value scale;  ///< Of the same rank, with size 1 along the axes that share one.
  /// Unless it is symmetric, the two sides of that difference. The first fits a byte.
  Value stored, zeroPoint;

  /// The `i32` sums that `product` makes of the steps and `weights`. If each sum covers all of the
  /// weights' `depthAxes` and no padding, name those, and both sides of the product are bytes.
  Value times(Builder& b, Value weights, llvm::ArrayRef<int64_t> depthAxes,
              llvm::function_ref<Value(Value input)> product) const;
};

/// Elements that differ only along `firstAxis` and later axes share a scale.
DynamicallyQuantized quantizeDynamically(Builder& b, Value real, int64_t firstAxis, bool symmetric);

/// Sums of products of an input and weights, in whichever scheme their types call for.
struct Linear {
  /// Gives sums whose last axis is the output channel, and whose rank is the input's. It must pad
  /// with zeros. The weights have the layout that `weights` has.
  using Product = llvm::function_ref<Value(Value input, Value weights, mlir::Type accumulator)>;

  /// How the reference kernel gets from an integer sum to the output's scale.
  enum class Rescaling : uint8_t {
    kFixedPoint,
    kFixedPointFromFloat,  ///< The same, but the two scales are multiplied in f32.
    kDouble,
  };

  Tensor input;
  Tensor weights;
  std::optional<Tensor> bias;
  /// The axis of `weights` that holds the output channels.
  int64_t channelAxis = 0;
  Limits limits;
  Rescaling rescaling = Rescaling::kFixedPoint;
  /// Whether the reference kernel sums int16 inputs in 32 bits rather than in 64.
  bool narrowSums = false;
  /// For a float input with integer weights: see quantizeDynamically.
  int64_t firstSharedAxis = 1;
  bool symmetric = false;
  /// See DynamicallyQuantized::times.
  Integers depthAxes;

  /// The result has the type and quantization of the node's first output.
  Result<Value> apply(Node& node, Product product) const;
};

std::optional<Tensor> optionalInput(const Node& node, size_t input);

}  // namespace heddle::import
