// Matrix products and convolutions, in each numeric scheme: float, weight-only, dynamic-range and
// integer, with a bias and a clamp.
#pragma once

#include "compiler/operators/quantized/affine.h"

namespace heddle::ops {

/// A float tensor, quantized on the fly for the dynamic-range scheme.
struct DynamicallyQuantized {
  Value steps;  ///< `i16`, less the zero point.
  Value scale;  ///< Of the same rank, with size 1 along the axes that share one.
  /// Unless it is symmetric, the two sides of that difference. The first fits a byte.
  Value stored, zeroPoint;

  /// The `i32` sums that `product` makes of the steps and `weights`. If each sum covers all of the
  /// weights' `depthAxes` and no padding, name those, and both sides of the product are bytes.
  Value times(Builder& b, Value weights, ArrayRef<int64_t> depthAxes,
              function_ref<Value(Value input)> product) const;
};

/// Elements that differ only along `firstAxis` and later axes share a scale.
DynamicallyQuantized quantizeDynamically(Builder& b, Value real, int64_t firstAxis, bool symmetric);

/// Sums of products of an input and weights, in whichever scheme their types call for.
struct Linear {
  /// Gives sums whose last axis is the output channel, and whose rank is the input's. It must pad
  /// with zeros. The weights have the layout that `weights` has.
  using Product = function_ref<Value(Value input, Value weights, mlir::Type accumulator)>;

  /// How the reference kernel gets from an integer sum to the output's scale.
  enum class Rescaling : uint8_t {
    kFixedPoint,
    kFixedPointFromFloat,  ///< The same, but the two scales are multiplied in f32.
    kDouble,
  };

  Tensor input;
  Tensor weights;
  Tensor bias;  ///< May be omitted.
  const TensorInfo* output = nullptr;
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

  Result<Value> apply(Context& c, Product product) const;
};

/// NumPy's matmul, for operands of two shapes of rank 2 or more.
struct MatrixProduct {
  static Result<MatrixProduct> of(Context& c, Extents left, Extents right);
  Value operator()(Builder& b, Value left, Value right, mlir::Type accumulator) const;

  Extents batch;
  Extents rightBatch;  ///< Without the last dimensions, over which it repeats: they are more rows.
  Expr rows, depth, columns;
};

/// Rows of `depth` elements times weights [features, depth]. Without `keepDims`, the input may have
/// any shape that holds such rows, and the result is a matrix.
Result<Value> dense(Context& c, Linear linear, bool keepDims);
/// NumPy's matmul of the input and the weights, both of rank 2 or more.
Result<Value> matmul(Context& c, Linear linear);

/// Of an input [N, spatial..., C]. There are C / depth groups.
struct Convolution : Linear {
  Integers filterOrder;  ///< The permutation to [taps..., channels, features].
  Window window;

  /// Takes the window's taps, and the two sizes below, from the filter. Call it first.
  Status measure();

  int64_t depth = 0;  ///< The input channels that each feature reads.
  int64_t features = 0;
};

Result<Value> convolve(Context& c, Convolution conv);
/// The transpose of the convolution that takes a tensor of shape `output` to the input's shape.
Result<Value> convolveTransposed(Context& c, Convolution conv, Extents output);
/// Its sums alone, for a filter [taps..., C, F]. `cropped` is what that convolution pads in front.
Value convolveTransposed(Builder& b, Value x, Value filter, const Window& window,
                         ArrayRef<Expr> cropped, const Extents& output, mlir::Type accumulator);

}  // namespace heddle::ops
