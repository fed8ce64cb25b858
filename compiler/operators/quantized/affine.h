// Quantized numbers, as scalar arithmetic for maps.
//
// By default an operator dequantizes, computes in f32 and quantizes. That is within one step of its
// reference kernel: the integer-only arithmetic, on fixed_point.h and lookup.h, of exact mode.
#pragma once

#include "compiler/operators/base/context.h"
#include "compiler/operators/elementwise/scalars.h"

namespace heddle::ops {

/// The quantization of a whole tensor: real = scale * (stored - zeroPoint).
struct Affine {
  ElementType type = kInt8;
  float scale = 1;
  int32_t zeroPoint = 0;

  /// Fails unless the tensor has one positive scale, and a zero point that its type can hold.
  static Result<Affine> of(const TensorInfo& tensor);
  static Result<Affine> of(const Tensor& tensor) { return of(*tensor.info); }

  bool operator==(const Affine&) const = default;

  /// The stored values that lie within the limits.
  Interval boundsOf(Limits limits) const;
  /// The stored value less the zero point, as an integer of `bits` bits.
  Scalar centered(Scalar stored, unsigned bits = 32) const;
  Scalar dequantize(Scalar stored) const;
  /// Rounds ties to even, and clamps to `bounds`, which default to the type's.
  Scalar quantize(Scalar real, std::optional<Interval> bounds = std::nullopt) const;
  /// The same for a number that is already divided by the scale.
  Scalar quantizeSteps(Scalar steps, std::optional<Interval> bounds = std::nullopt) const;
  /// Adds the zero point to an integer, clamps it and narrows it.
  Scalar store(Scalar centered, std::optional<Interval> bounds = std::nullopt) const;
};

/// Whether a tensor holds integers with a scale.
bool isQuantized(const TensorInfo& tensor);

/// As std::round, which the reference kernels use: ties go away from zero.
Scalar roundAway(Scalar real);

/// One f32 for each entry, shaped to broadcast along `axis` of a tensor of rank `rank`.
Value alongAxis(Builder& b, ArrayRef<float> entries, int64_t axis, int64_t rank);

/// From a column of bytes, which elements of a `kPacked` type fill from the low bits up.
Value unpack(Builder& b, Value bytes, ElementType type, ArrayRef<Expr> shape);

/// `(codes - zeroPoints) * scales`, the last two in f32, as the one map that products absorb.
Value decode(Builder& b, Value codes, ElementType type, Value zeroPoints, Value scales);

/// The f32 values of a tensor of any float type, or of one quantized per tensor, channel or block.
Result<Value> dequantize(Context& c, const Tensor& tensor);

}  // namespace heddle::ops
