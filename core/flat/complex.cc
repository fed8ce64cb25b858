#include "core/flat/complex.h"

#include <cmath>

namespace heddle::flat {

ElementType realTypeOf(ElementType type) {
  using enum ElementType;
  return type == kComplex64 ? kFloat32 : type == kComplex128 ? kFloat64 : type;
}

ElementType complexTypeOf(ElementType type) {
  using enum ElementType;
  return realTypeOf(type) == kFloat64 ? kComplex128 : kComplex64;
}

Shape storedShapeOf(const Type& type) {
  Shape shape = type.shape;
  if (isComplex(type.element)) shape.push_back(2);
  return shape;
}

Value realPart(Value x) { return isComplex(x.element()) ? apply(Scalar::kReal, x) : x; }

Value imaginaryPart(Value x) {
  return isComplex(x.element()) ? apply(Scalar::kImaginary, x)
                                : x.builder().broadcast(x.like(0), x.shape());
}

Value complexOf(Value real, Value imaginary) { return apply(Scalar::kComplex, real, imaginary); }

Value conjugate(Value x) {
  return isComplex(x.element()) ? complexOf(realPart(x), -imaginaryPart(x)) : x;
}

// The operands are ordered by a selection. The formula holds for either order, so at a tie it has
// the function's derivatives, which maximum() and minimum() would average away.
Value hypot(Value x, Value y) {
  const Value width = apply(Scalar::kAbs, x);
  const Value height = apply(Scalar::kAbs, y);
  const Value isFirst = width >= height;
  const Value larger = select(isFirst, width, height);
  const Value ratio = select(isFirst, y, x) / select(equal(larger, 0), larger.like(1), larger);
  return select(equal(width, HUGE_VAL) | equal(height, HUGE_VAL), x.like(HUGE_VAL),
                larger * apply(Scalar::kSqrt, 1 + ratio * ratio));
}

Value magnitude(Value x) {
  return isComplex(x.element()) ? hypot(realPart(x), imaginaryPart(x)) : apply(Scalar::kAbs, x);
}

Value withParts(Value x) {
  Builder& b = x.builder();
  Shape shape = x.shape();
  shape.push_back(1);
  const Value real = b.reshape(realPart(x), shape);
  if (!isComplex(x.element())) return real;
  return b.concat({real, b.reshape(imaginaryPart(x), shape)}, x.rank());
}

Value fromParts(Value parts) {
  Builder& b = parts.builder();
  if (!b.status().ok()) return parts;
  Shape shape = parts.shape();
  shape.pop_back();
  if (parts.extent(-1) == 1) return b.reshape(parts, shape);
  const auto part = [&](int64_t which) {
    return b.reshape(b.sliceAxis(parts, parts.rank() - 1, which, 1), shape);
  };
  const Value real = part(0);
  return complexOf(real, part(1));
}

}  // namespace heddle::flat
