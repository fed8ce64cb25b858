// Element-wise operators on tensors of any encoding. Narrow floats are computed in f32.
#pragma once

#include "compiler/operators/base/context.h"
#include "compiler/operators/elementwise/scalars.h"

namespace heddle::ops {

// Of one input.

/// Applies `function` to the stored values.
Value mapWidened(Builder& b, Value x, function_ref<Scalar(Scalar)> function);

Result<Value> clampOf(Context& c, const Unary& op, Limits limits);
Result<Value> leakyReluOf(Context& c, const Unary& op, float slope);
Result<Value> geluOf(Context& c, const Unary& op, bool approximate);
Result<Value> hardSwishOf(Context& c, const Unary& op);
Result<Value> eluOf(Context& c, const Unary& op);
Result<Value> logisticOf(Context& c, const Unary& op);
Result<Value> tanhOf(Context& c, const Unary& op);
Result<Value> absOf(Context& c, const Unary& op);
Result<Value> expOf(Context& c, const Unary& op);
Result<Value> logOf(Context& c, const Unary& op);
Result<Value> sqrtOf(Context& c, const Unary& op);
Result<Value> rsqrtOf(Context& c, const Unary& op);

// Conversions.

/// The real (0) or the imaginary (1) parts.
Value partOf(Builder& b, const Tensor& complex, int part);
Result<Value> complexAbs(Context& c, const Unary& op);
Result<Value> castOf(Context& c, const Unary& op);
/// From floats, or from another quantization.
Result<Value> quantizeOf(Context& c, const Unary& op);
/// Rounds floats to 2^bits levels within `range`.
Result<Value> fakeQuantize(Context& c, Value x, int bits, Limits range);

// Of two inputs, which are broadcast as in NumPy.

struct Binary {
  Tensor left;
  Tensor right;
  const TensorInfo& output;
  Limits limits;
  /// Whether the reference kernel adds int16 by shifts alone, if all scales are powers of two.
  bool addsByShifts = false;
};

/// Applies `function` to the stored values.
Result<Value> mapPairs(Context& c, const Binary& op, function_ref<Scalar(Scalar, Scalar)> function);
/// Applies `relation` to numbers that are ordered as the real ones. Of the quantized types, those
/// outside `rescaled` compare as they are stored.
Result<Value> compare(Context& c, const Binary& op, function_ref<Scalar(Scalar, Scalar)> relation,
                      TypeSet rescaled);

Result<Value> add(Context& c, const Binary& op);
Result<Value> sub(Context& c, const Binary& op);
Result<Value> mul(Context& c, const Binary& op);
/// Of integers, these three fail at run time on a divisor of zero.
Result<Value> divide(Context& c, const Binary& op);
Result<Value> floorDivide(Context& c, const Binary& op);
Result<Value> floorModulo(Context& c, const Binary& op);
Result<Value> power(Context& c, const Binary& op);
Result<Value> squaredDifference(Context& c, const Binary& op);
Result<Value> prelu(Context& c, const Binary& op);
/// These two compare stored values, and a NaN on either side gives the right one.
Result<Value> maximumOf(Context& c, const Binary& op);
Result<Value> minimumOf(Context& c, const Binary& op);
Result<Value> rightShift(Context& c, const Binary& op);

}  // namespace heddle::ops
