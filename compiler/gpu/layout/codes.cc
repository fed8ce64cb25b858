#include "compiler/gpu/layout/codes.h"

#include <bit>
#include <cmath>

namespace heddle::gpu {

using graph::Scalar;
using tile::Format;

namespace {

struct Fields {
  int mantissa;
  int bias;
  int sign;  ///< The position of its bit.
  float largest;
};

constexpr Fields kSingle = {23, 127, 31, 0};
constexpr Fields kHalf = {10, 15, 15, 0};

Fields fieldsOf(Format format) {
  if (format == Format::kE2m1) return {1, 1, 3, 6};
  return format == Format::kE4m3 ? Fields{3, 7, 7, 448} : Fields{2, 15, 7, 57344};
}

}  // namespace

double largestOf(Format format) { return fieldsOf(format).largest; }

Scalar encode(Scalar real, Format format) {
  const Fields fields = fieldsOf(format);
  const mlir::Type word = real.builder().getI32Type();
  const mlir::Type single = real.builder().getF32Type();
  const auto bitsOf = [](float value) { return std::bit_cast<int32_t>(value); };
  const Scalar whole = real.to(single).bitcast(word);
  const Scalar magnitude = whole & INT32_MAX;
  const Scalar bits = minimum(magnitude, bitsOf(fields.largest));
  const int dropped = kSingle.mantissa - fields.mantissa;
  const Scalar rounded = (bits + ((1 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)) >> dropped;
  const Scalar normal = rounded - ((kSingle.bias - fields.bias) << fields.mantissa);
  const float least = std::ldexp(1.0F, 1 - fields.bias);
  // The last place of a sum with this is that of a subnormal code.
  const float offset = std::ldexp(least, dropped);
  const Scalar subnormal = (bits.bitcast(single) + offset).bitcast(word) - bitsOf(offset);
  const Scalar sign = (whole >> kSingle.sign) & (1 << fields.sign);
  const Scalar code = select(bits < bitsOf(least), subnormal, normal) | sign;
  return select(magnitude > bitsOf(INFINITY), code.like((1 << fields.sign) - 1), code)
      .to(real.builder().getI8Type());
}

Scalar decode(Scalar code, Format format) {
  mlir::ImplicitLocOpBuilder& builder = code.builder();
  const auto unless = [](Scalar isNan, Scalar real) { return select(isNan, real.like(NAN), real); };
  if (format == Format::kE8m0) {
    const Scalar bits = code.toUnsigned(builder.getI32Type()) << kSingle.mantissa;
    // The least scale is subnormal in f32.
    return unless(code == -1,
                  maximum(bits, 1 << (kSingle.mantissa - 1)).bitcast(builder.getF32Type()));
  }
  // The same fields in an f16 differ only by the bias, also where they are subnormal.
  const Fields fields = fieldsOf(format);
  const Scalar wide = code.toUnsigned(builder.getI16Type());
  const Scalar magnitude = wide & ((1 << fields.sign) - 1);
  const Scalar half =
      (magnitude << (kHalf.mantissa - fields.mantissa)) | (wide >> fields.sign << kHalf.sign);
  const Scalar real = half.bitcast(builder.getF16Type()).to(builder.getF32Type()) *
                      std::ldexp(1, kHalf.bias - fields.bias);
  return format == Format::kE4m3 ? unless(magnitude == 0x7f, real) : real;
}

}  // namespace heddle::gpu
