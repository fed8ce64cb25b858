#include "api/tensor/random.h"

#include <cmath>
#include <numbers>

#include "api/tensor/internal/operation.h"

namespace heddle::tensor::random {
namespace {

using namespace internal;
using enum ElementType;
using flat::isInteger;
using flat::Scalar;
using flat::Value;

constexpr uint32_t kAllExempt = ~0U;

Result<Value> keyOf(Value seed) {
  if (isInteger(seed.element()) && seed.rank() == 0) return seed.to(kUInt64);
  return invalidArgument("a seed is one integer, unlike {}", toString(seed.type()));
}

/// 64 random bits for each element. Positions are below 2^60, which leaves the counter's top bits
/// to tell apart fold() and the draws that need more.
Value bitsAt(Value key, const Shape& shape, int64_t stream = 0) {
  flat::Builder& b = key.builder();
  Value position = b.integer(kUInt64, stream << 60);
  uint64_t stride = 1;
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    position = position +
               b.iota(shape, axis).to(kUInt64) * b.integer(kUInt64, static_cast<int64_t>(stride));
    stride *= shape[axis];
  }
  return flat::apply(Scalar::kThreefry, key, position);
}

/// A multiple of 2^-count in [0, 1), from the `count` bits that lie `skipped` below the top.
Value fraction(Value bits, ElementType type, int count, int skipped = 0) {
  const Value whole = (bits << skipped) >> (64 - count);
  return whole.to(count < 32 ? kInt32 : kInt64).to(type) * std::ldexp(1.0, -count);
}

int precisionOf(ElementType type) {
  return type == kFloat64 ? 53 : type == kFloat32 ? 24 : type == kFloat16 ? 11 : 8;
}

ElementType workingType(ElementType type) { return type == kFloat64 ? kFloat64 : kFloat32; }

/// A 16-bit float in [from, to), as float32. It is one of the multiples of the widest gap between
/// such floats in that range, and all are equally likely, which rounding would not leave them.
Value evenlyBetween(Value from, Value to, Value share, ElementType type) {
  flat::Builder& b = from.builder();
  const auto size = [](Value x) { return flat::apply(Scalar::kAbs, x); };
  const Value largest =
      maximum(maximum(size(from), size(to)), type == kFloat16 ? 0x1p-13 : 0x1p-118);
  if (type == kFloat16) b.check(largest <= 0x1p16, "[low, high) is beyond float16");
  constexpr int64_t kExponentBits = 0x7f800000;
  const Value powerBelow =
      b.bitcast((b.bitcast(largest, kInt32) - 1) & b.integer(kInt32, kExponentBits), kFloat32);
  const Value gap = powerBelow * std::ldexp(1.0, 1 - precisionOf(type));
  const Value first = flat::apply(Scalar::kCeil, from / gap);
  const Value count = flat::apply(Scalar::kCeil, to / gap) - first;
  return (first + flat::apply(Scalar::kFloor, share * count)) * gap;
}

/// `body` gets the key, and then the other operands, which broadcast to `shape`.
Tensor draw(std::string_view name, const Tensors& operands, const Shape& shape, ElementType type,
            const CreateOptions& options, FunctionRef<Composed(const flat::Values&)> body) {
  return create({.name = name,
                 .operands = operands,
                 .attributes = {static_cast<int64_t>(type)},
                 .exempt = kAllExempt,
                 .layout = options.layout},
                shape, [&](flat::Builder& b, flat::Values in) -> Composed {
                  HEDDLE_ASSIGN(in[0], keyOf(in[0]));
                  for (size_t i = 1; i < in.size(); ++i) {
                    const Result<Shape> common = flat::broadcastShapes(in[i].shape(), shape);
                    if (!common.ok() || *common != shape) return b.broadcast(in[i], shape);
                  }
                  HEDDLE_ASSIGN(const Value result, body(in));
                  return result.to(type);
                });
}

Status expectFloat(ElementType type) {
  return flat::isFloat(type) ? Status() : invalidArgument("{} is no float type", nameOf(type));
}

Value isBelow(Value key, const Shape& shape, Value probability) {
  return fraction(bitsAt(key, shape), kFloat32, precisionOf(kFloat32)) < probability.to(kFloat32);
}

}  // namespace

Tensor fold(const Tensor& seed, const Tensor& data) {
  return apply({.name = "random.fold", .operands = {seed, data}, .exempt = kAllExempt},
               [](flat::Builder& b, const flat::Values& in) -> Composed {
                 HEDDLE_ASSIGN(const Value key, keyOf(in[0]));
                 if (!isInteger(in[1].element()))
                   return invalidArgument("expected integers, not {}", toString(in[1].type()));
                 return flat::apply(Scalar::kThreefry, bitsAt(key, {}, 2), in[1].to(kUInt64));
               });
}

Tensor uniform(const Tensor& seed, const Shape& shape, const Tensor& low, const Tensor& high,
               const CreateOptions& options) {
  const ElementType type = options.type.value_or(kDefaultFloat);
  return draw("random.uniform", {seed, low, high}, shape, type, options,
              [&](const flat::Values& in) -> Composed {
                HEDDLE_TRY(expectFloat(type));
                const ElementType wide = workingType(type);
                const Value share = fraction(bitsAt(in[0], shape), wide, precisionOf(wide));
                const Value from = in[1].to(wide);
                const Value to = in[2].to(wide);
                const Value drawn = from + share * (to - from);
                if (type != wide) {
                  return drawn.builder().callOperator(
                      "straight_through", {drawn, evenlyBetween(from, to, share, type)});
                }
                // Rounding can reach the end that is left out.
                return select(equal(drawn, to), from, drawn);
              });
}

Tensor normal(const Tensor& seed, const Shape& shape, const Tensor& mean, const Tensor& deviation,
              const CreateOptions& options) {
  const ElementType type = options.type.value_or(kDefaultFloat);
  return draw("random.normal", {seed, mean, deviation}, shape, type, options,
              [&](const flat::Values& in) -> Composed {
                HEDDLE_TRY(expectFloat(type));
                // Box and Muller's transform.
                const ElementType wide = workingType(type);
                const int count = precisionOf(wide);
                const Value bits = bitsAt(in[0], shape);
                const Value turn = wide == kFloat64 ? fraction(bitsAt(in[0], shape, 1), wide, count)
                                                    : fraction(bits, wide, count, 32);
                const Value radius = flat::apply(
                    Scalar::kSqrt, -2 * flat::apply(Scalar::kLog, 1 - fraction(bits, wide, count)));
                const Value unit =
                    radius * flat::apply(Scalar::kCos, turn * (2 * std::numbers::pi));
                return in[1].to(wide) + unit * in[2].to(wide);
              });
}

Tensor integers(const Tensor& seed, const Shape& shape, const Tensor& low, const Tensor& high,
                const CreateOptions& options) {
  const ElementType type = options.type.value_or(kDefaultInteger);
  return draw(
      "random.integers", {seed, low, high}, shape, type, options,
      [&](const flat::Values& in) -> Composed {
        if (!isInteger(type) || !isInteger(in[1].element()) || !isInteger(in[2].element()))
          return invalidArgument("the type and the bounds must be integers");
        const ElementType wide = type == kUInt64 ? kUInt64 : kInt64;
        const Value from = in[1].to(wide);
        const Value last = in[2].to(wide) - 1;
        const auto fits = [&](Value bound) { return equal(bound.to(type).to(wide), bound); };
        const auto keepsSign = [&](Value bound) { return equal(bound < 0, bound.to(wide) < 0); };
        from.builder().check(
            keepsSign(in[1]) & keepsSign(in[2]) & (from < in[2].to(wide)) & fits(from) & fits(last),
            fmt::format("[low, high) is empty, or beyond {}", nameOf(type)));
        return from.to(kUInt64) + bitsAt(in[0], shape) % (last - from + 1).to(kUInt64);
      });
}

Tensor bernoulli(const Tensor& seed, const Shape& shape, const Tensor& probability,
                 const CreateOptions& options) {
  return draw("random.bernoulli", {seed, probability}, shape, options.type.value_or(kBool), options,
              [&](const flat::Values& in) { return isBelow(in[0], shape, in[1]); });
}

Tensor permutation(const Tensor& seed, int64_t count, const CreateOptions& options) {
  const ElementType type = options.type.value_or(kDefaultInteger);
  if (count > 0) HEDDLE_TRY(checkFits(count - 1, type).within("random.permutation"));
  return draw("random.permutation", {seed}, {count}, type, options, [&](const flat::Values& in) {
    return in[0].builder().sort(bitsAt(in[0], {count}), false, count);
  });
}

Tensor dropout(const Tensor& seed, const Tensor& x, const Tensor& rate) {
  return apply(
      {.name = "dropout", .operands = {seed, x, rate}, .types = Types::kFloating, .exempt = 0b101},
      [](flat::Builder& b, const flat::Values& in) -> Composed {
        HEDDLE_ASSIGN(const Value key, keyOf(in[0]));
        const Value wide = widened(in[1]);
        const Value kept = 1 - in[2].to(wide.element());
        const Value scale = 1 / select(kept > 0, kept, kept.like(1));
        return select(isBelow(key, wide.shape(), in[2]), wide.like(0), wide * scale)
            .to(in[1].element());
      });
}

}  // namespace heddle::tensor::random
