#include "compiler/operators/quantized/affine.h"

namespace heddle::ops {

using namespace mlir;

namespace {

/// Decodes an 8-bit float by moving its bits into an f16, whose exponent is at least as wide.
Scalar widenFloat8(Scalar stored, ElementType type) {
  ImplicitLocOpBuilder& b = stored.builder();
  const Scalar bits = stored.toUnsigned(b.getI16Type());
  if (type == kFloat8E5M2) return (bits << 8).bitcast(b.getF16Type()).to(b.getF32Type());
  const Scalar moved = ((bits & 0x80) << 8) | ((bits & 0x7f) << 7);
  const Scalar real = moved.bitcast(b.getF16Type()).to(b.getF32Type()) * 256;
  return select((bits & 0x7f) == 0x7f, real.like(NAN), real);
}

Result<Value> dequantizeBlocks(Context& c, const Tensor& tensor) {
  Builder& b = c.b;
  const int64_t blockSize = tensor.blockSize;
  const Extents shape = tensor.shape();
  if (shape.empty() || !shape.back().isConstant() || shape.back().constant() % blockSize != 0) {
    return invalidArgument("blocks of {} do not divide '{}'", blockSize, tensor.info->name);
  }
  const Expr blocks = floorDiv(product(shape), blockSize);
  const auto perBlock = [&](const Tensor& source, TypeSet types) -> Result<Value> {
    if (!types.contains(source.type())) {
      return unsupported("the block parameters in '{}' are {}, but must be {}", source.info->name,
                         nameOf(source.type()), types.str());
    }
    return c.reshape(
        b.map(source, [&](Scalar x) { return convert(x, source.type(), b.getF32Type()); }),
        {blocks, 1});
  };
  Value zeroPoints = b.splat({}, b.getF32FloatAttr(0));
  if (tensor.blockParameters.size() > 1) {
    HEDDLE_ASSIGN(zeroPoints, perBlock(tensor.blockParameters[1], {kNumbers, kPacked}));
  }
  HEDDLE_ASSIGN(const Value scales, perBlock(tensor.blockParameters[0], kFloats));
  return b.reshape(
      decode(b, b.reshape(tensor, {blocks, blockSize}), tensor.type(), zeroPoints, scales), shape);
}

}  // namespace

Result<Affine> Affine::of(const TensorInfo& tensor) {
  const auto& [scales, zeroPoints, axis] = tensor.quantization;
  if (!TypeSet{kQuantized, kPacked, kUInt16, kInt32}.contains(tensor.type) || scales.size() != 1) {
    return invalidArgument("'{}' must be quantized with one scale, but is {} with {}", tensor.name,
                           nameOf(tensor.type), scales.size());
  }
  if (!std::isfinite(scales[0]) || scales[0] <= 0) {
    return invalidArgument("'{}' has the scale {}", tensor.name, scales[0]);
  }
  const auto [low, high] = rangeOf(tensor.type);
  if (zeroPoints[0] < low || zeroPoints[0] > high) {
    return invalidArgument("'{}' has the zero point {}, which is no {}", tensor.name, zeroPoints[0],
                           nameOf(tensor.type));
  }
  return Affine{tensor.type, scales[0], static_cast<int32_t>(zeroPoints[0])};
}

Interval Affine::boundsOf(Limits limits) const {
  const Interval range = rangeOf(type);
  const auto stored = [&](float real) {
    const double steps = std::round(real / scale);
    return static_cast<int64_t>(std::clamp<double>(steps + zeroPoint, range.low, range.high));
  };
  return {stored(limits.low), stored(limits.high)};
}

Scalar Affine::centered(Scalar stored, unsigned bits) const {
  return convert(stored, type, stored.builder().getIntegerType(bits)) - zeroPoint;
}

Scalar Affine::dequantize(Scalar stored) const {
  return centered(stored).to(stored.builder().getF32Type()) * scale;
}

Scalar Affine::quantize(Scalar real, std::optional<Interval> bounds) const {
  return quantizeSteps(real * (1 / scale), bounds);
}

Scalar Affine::quantizeSteps(Scalar steps, std::optional<Interval> bounds) const {
  ImplicitLocOpBuilder& b = steps.builder();
  if (type == kInt32) return store(steps.apply<math::RoundEvenOp>().to(b.getI64Type()), bounds);
  const auto [low, high] = bounds.value_or(rangeOf(type));
  return steps.quantize(storageType(b.getContext(), type), zeroPoint, low, high);
}

Scalar Affine::store(Scalar centered, std::optional<Interval> bounds) const {
  const auto [low, high] = bounds.value_or(rangeOf(type));
  // Clamping first keeps the addition from overflowing.
  const Scalar clamped = minimum(maximum(centered, low - zeroPoint), high - zeroPoint);
  return (clamped + zeroPoint).to(storageType(centered.builder().getContext(), type));
}

bool isQuantized(const TensorInfo& tensor) {
  return TypeSet{kIntegers, kPacked}.contains(tensor.type) && !tensor.quantization.scales.empty();
}

Scalar roundAway(Scalar real) {
  // The largest float below a half, so that the sum never rounds up to the next integer wrongly.
  const bool isDouble = real.element().isF64();
  const Scalar half = real.like(isDouble ? std::nextafter(0.5, 0.0) : std::nextafter(0.5F, 0.0F));
  return (real + half.apply<math::CopySignOp>(real)).apply<math::TruncOp>();
}

Value alongAxis(Builder& b, ArrayRef<float> entries, int64_t axis, int64_t rank) {
  SmallVector<int64_t> shape(rank, 1);
  if (llvm::all_equal(entries)) entries = entries.take_front();
  if (entries.size() > 1) shape[axis] = std::ssize(entries);
  return b.constantOf(shape, b.getF32Type(), entries);
}

Value decode(Builder& b, Value codes, ElementType type, Value zeroPoints, Value scales) {
  return b.map({codes, zeroPoints, scales}, [&](ArrayRef<Scalar> x) {
    return (convert(x[0], type, b.getF32Type()) - x[1]) * x[2];
  });
}

Result<Value> dequantize(Context& c, const Tensor& tensor) {
  Builder& b = c.b;
  const ElementType type = tensor.type();
  if (kFloats.contains(type)) return b.convert(tensor, b.getF32Type());
  if (kFloat8s.contains(type)) return b.map(tensor, [&](Scalar x) { return widenFloat8(x, type); });
  if (!TypeSet{kIntegers, kPacked}.contains(type)) {
    return unsupported("'{}' is {}, which is not a real number", tensor.info->name, nameOf(type));
  }
  if (tensor.blockSize != 0) return dequantizeBlocks(c, tensor);

  const auto& [scales, zeroPoints, axis] = tensor.quantization();
  if (scales.size() <= 1) {
    HEDDLE_ASSIGN(const Affine affine, Affine::of(tensor));
    return b.map(tensor, [&](Scalar x) { return affine.dequantize(x); });
  }
  if (axis >= tensor.rank()) return invalidArgument("'{}' lost a dimension", tensor.info->name);
  HEDDLE_TRY(c.requireEqual(tensor.dim(axis), std::ssize(scales), "channels and scales"));
  const std::vector<float> offsets(zeroPoints.begin(), zeroPoints.end());
  return decode(b, tensor, type, alongAxis(b, offsets, axis, tensor.rank()),
                alongAxis(b, scales, axis, tensor.rank()));
}

Value unpack(Builder& b, Value bytes, ElementType type, ArrayRef<Expr> shape) {
  const int bits = bitsOf(type);
  const Value elements = b.map(bytes, b.iota({1, 8 / bits}, 1), [&](Scalar byte, Scalar lane) {
    const Scalar top = (byte.to(b.getI32Type()) << (32 - bits - lane * bits)) >> (32 - bits);
    return (type == kUInt4 ? top & 15 : top).to(b.getI8Type());
  });
  return b.reshape(b.sliceAxis(b.reshape(elements, sizeOf(elements)), 0, 0, product(shape)), shape);
}

}  // namespace heddle::ops
